"""Questions that a flag, the user or `--yes` answers."""

import getpass
import sys
import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from cluster.cli.operating import say
from cluster.spec.problems import Problem, Refused

T = TypeVar("T")

_WIDTH = 70
"""Of a question, which leaves room for a short answer."""


class BadAnswer(Exception):
    def __init__(self, message: str, remedy: str) -> None:
        self.message, self.remedy = message, remedy


@dataclass(frozen=True)
class Interview:
    takes_proposals: bool

    def ask(
        self,
        question: str,
        flag: str,
        given: object,
        read: Callable[[str], T],
        proposal: object = None,
    ) -> T:
        """A terminal gets to correct a bad answer. A bad flag is refused."""
        if given is None and self.takes_proposals:
            given = proposal
        while True:
            answer = self._typed(question, flag, proposal) if given is None else str(given)
            try:
                return read(answer)
            except BadAnswer as bad:
                if given is not None or not sys.stdin.isatty():
                    raise Refused(Problem(bad.message, bad.remedy, key=flag)) from None
                say(f"{bad.message} {bad.remedy}")

    def choose(
        self, question: str, flag: str, given: str | None, choices: Collection[str], proposal: str
    ) -> str:
        return self.ask(f"{question} ({', '.join(choices)})", flag, given, among(choices), proposal)

    def agree(self, question: str, flag: str, given: bool | None, proposal: bool) -> bool:
        if given is not None:
            return given
        return self.ask(question, flag, None, _yes_or_no, "yes" if proposal else "no")

    def secret(self, question: str, flag: str, file: Path | None, variable: str) -> str:
        if file:
            try:
                return file.read_text(encoding="utf-8-sig").strip()
            except (OSError, ValueError):
                # Not quoted back: it may be the secret itself, given in place of a file.
                raise Refused(
                    Problem("names no readable text file.", "Check the path.", key=flag)
                ) from None
        if not sys.stdin.isatty():
            raise Refused(Problem(f"{question} is needed.", f"Set {variable}, or pass {flag}."))
        return getpass.getpass(f"{question}: ")

    def _typed(self, question: str, flag: str, proposal: object) -> str:
        line = ""
        if sys.stdin.isatty() or not self.takes_proposals:
            prompt = question if proposal is None else f"{question} [{proposal}]"
            print(f"{textwrap.fill(prompt, _WIDTH, break_on_hyphens=False)}: ", end="", flush=True)
            line = sys.stdin.readline()
            if not (line and sys.stdin.isatty()):
                print()
        if not line:
            remedy = f"Pass {flag}{'' if proposal is None else ', or --yes for every proposal'}."
            raise Refused(Problem(f"no answer to: {question}", remedy))
        return line.strip() or ("" if proposal is None else str(proposal))


def typed_as(kind: Any) -> Callable[[str], Any]:
    """Read an answer as the config reads a value of that type."""

    def read(text: str) -> Any:
        try:
            return TypeAdapter(kind).validate_python(text)
        except ValidationError as failure:
            (error, *_) = failure.errors()
            details = error.get("ctx", {})
            raise BadAnswer(
                details.get("message", f"{text!r} does not fit."),
                details.get("remedy", f"{error['msg']}."),
            ) from None

    return read


def among(choices: Collection[str]) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in choices:
            raise BadAnswer(f"{text!r} is not on offer.", f"Choose from {', '.join(choices)}.")
        return text

    return read


def listed(read: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: [*dict.fromkeys(map(read, text.replace(",", " ").split() or [""]))]


def _yes_or_no(text: str) -> bool:
    return among(("yes", "no", "y", "n"))(text.lower()).startswith("y")
