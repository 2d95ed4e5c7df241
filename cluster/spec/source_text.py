"""From a file's bytes to its text, and what to say when that is not YAML."""

import json

import yaml

from cluster.spec.problems import Problem, Refused


def decoded(content: bytes, name: str) -> str:
    # YAML and JSON tell UTF-8, UTF-16 and UTF-32 apart in the same way, with or without a mark.
    encoding = json.detect_encoding(content)
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        problem = Problem("is not text.", "Save the file as UTF-8.", file=name, line=line)
        raise Refused(problem) from None


def syntax_problem(error: yaml.YAMLError, text: str, name: str) -> Problem:
    # The error's own text quotes the line, which may hold a secret.
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        odd = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, odd.start() if odd else 0) + 1
        remedy = "Remove the control character, and save the file as UTF-8."
        return Problem("is not text.", remedy, file=name, line=line)
    line = error.problem_mark.line + 1
    lines = text.splitlines()[:line]
    remedy = "Check this line and the one above: indent with spaces, not tabs, and quote odd text."
    # Text copied from a web page brings these along, and no editor shows them.
    if pasted := [str(n) for n, each in enumerate(lines, 1) if "\N{NO-BREAK SPACE}" in each]:
        remedy = f"Retype the non-breaking spaces on line {', '.join(pasted)}."
    elif lines and lines[-1].lstrip(" ").startswith("\t"):
        remedy = "This line is indented with a tab. Indent with spaces, not tabs."
    elif lines and lines[-1].startswith("```"):
        remedy = "Remove the ``` lines, which came along from Markdown."
    return Problem(f"is not valid YAML: {error.problem}.", remedy, file=name, line=line)
