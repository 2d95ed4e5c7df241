"""The README's picture is `check`'s real output. `UPDATE_GOLDEN=1 just test` draws it anew."""

import os
from xml.sax.saxutils import escape

from rich.console import Console
from rich.text import Text
from typer.testing import CliRunner

from cluster.cli.main import app
from tests.support import ROOT

PICTURE = ROOT / "docs/check.svg"
CELL, LINE, MARGIN = 8.4, 17, 16


def drawn(lines):
    spans = []
    for row, line in enumerate(map(Text.from_ansi, lines), 1):
        column = 0
        for part in line.render(Console()):
            bold = ' font-weight="bold"' if part.style and part.style.bold else ""
            green = ' fill="#7ee787"' if part.style and part.style.color else ""
            place = f'x="{MARGIN + column * CELL:g}" y="{MARGIN + row * LINE}"'
            fit = f'textLength="{len(part.text) * CELL:g}"'
            spans.append(f"<text {place} {fit}{bold}{green}>{escape(part.text)}</text>")
            column += len(part.text)
    size = f'width="{2 * MARGIN + 80 * CELL:g}" height="{2 * MARGIN + (len(lines) + 0.5) * LINE:g}"'
    style = 'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="14" fill="#e6edf3"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style} xml:space="preserve">'
    return "\n".join([head, f'<rect {size} rx="8" fill="#0d1117"/>', *spans, "</svg>\n"])


def test_the_picture_shows_what_check_prints(monkeypatch):
    monkeypatch.chdir(ROOT)
    terminal = {"FORCE_COLOR": "1", "NO_COLOR": None, "COLUMNS": "80", "TERM": "xterm"}
    result = CliRunner().invoke(app, ["check", "--config=config/config.yml"], env=terminal)
    picture = drawn(["$ ./just check", *result.output.splitlines()])
    if os.environ.get("UPDATE_GOLDEN"):
        PICTURE.write_text(picture)
    assert (result.exit_code, picture) == (0, PICTURE.read_text())
