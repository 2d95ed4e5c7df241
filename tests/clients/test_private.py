"""A killed run leaves no secret in the temporary folder."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from cluster.clients.private import private_file, private_folder, sweep
from cluster.clients.waiting import NotYet, wait_for
from tests.support import ROOT

HOLDER = """
from cluster.clients.private import private_file, private_folder
with private_file("admin key"), private_folder() as folder:
    (folder / "state.json").write_text("secret")
    print(flush=True)
    input()
"""


@pytest.fixture
def holder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    environment = {"TMPDIR": str(tmp_path), "PATH": os.environ["PATH"]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER], cwd=ROOT, env=environment, **pipes
    ) as run:
        run.stdout.readline()
        yield run
        run.kill()


def test_a_killed_run_leaves_nothing(holder, tmp_path):
    def is_empty():
        if left := list(tmp_path.iterdir()):
            raise NotYet(str(left))

    assert list(tmp_path.rglob("state.json"))
    holder.kill()
    wait_for("the folder to go", is_empty, 30)


def test_a_sweep_removes_what_a_dead_run_left_and_nothing_else(holder, tmp_path):
    (tmp_path / "theirs").mkdir()
    sweep()
    assert list(tmp_path.rglob("state.json"))
    for child in psutil.Process(holder.pid).children():
        child.kill()
    holder.kill()
    holder.wait()
    assert list(tmp_path.rglob("state.json"))
    with private_folder():
        assert not list(tmp_path.rglob("state.json"))
    assert list(tmp_path.iterdir()) == [tmp_path / "theirs"]


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_other_programs_can_read_a_private_file_while_it_lasts(monkeypatch, platform):
    monkeypatch.setattr(sys, "platform", platform)
    with private_file("key") as file:
        assert subprocess.check_output(["cat", file, file]) == b"keykey"
        assert Path(file).stat().st_mode & 0o077 == 0
    assert not Path(file).exists()
