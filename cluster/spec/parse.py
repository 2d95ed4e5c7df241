"""From a file to its model, with every mistake in it reported."""

import copy
import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cluster.spec.fields import Model
from cluster.spec.keys import model_in
from cluster.spec.problems import Problem
from cluster.spec.source import KeyPath, Source

ModelT = TypeVar("ModelT", bound=Model)

SPARE_PREFIX = "x-"
"""Top-level keys that start so are ignored: as in Compose, they are a place for anchors."""

_IN_THE_STACK = "Tokens are stack secrets: remove it, and see `just token`."
_HINTS = {
    "token_id": _IN_THE_STACK,
    "token_secret": _IN_THE_STACK,
    "token": _IN_THE_STACK,
}
_SYNONYMS = {"node": "host", "config_patches": "patches", "cpu": "cores", "ram": "memory"}
_SHAPES = {
    "dict_type": "must be a mapping.",
    "model_type": "must be a mapping.",
    "tuple_type": "must be a list.",
    "int_parsing": "must be a whole number.",
    "int_type": "must be a whole number.",
    "bool_parsing": "must be true or false.",
    "bool_type": "must be true or false.",
}


@dataclass(frozen=True)
class Parsed(Generic[ModelT]):
    """A model in which the bad keys were dropped or filled in, so that checks can go on."""

    model: ModelT
    problems: list[Problem]
    repaired: list[KeyPath]

    def trusts(self, *paths: KeyPath) -> bool:
        """Whether these keys hold what the user wrote."""
        return not any(
            path[: len(repaired)] == repaired or repaired[: len(path)] == path
            for path in paths
            for repaired in self.repaired
        )


def parse(model: type[ModelT], source: Source, fillers: dict[str, Any]) -> Parsed[ModelT]:
    """Validate `source`. `fillers` is a valid file, whose values replace bad required ones."""
    problems = list(source.problems)
    if len(source.documents) != 1 or not isinstance(source.documents[0], dict):
        remedy = f"Write one YAML document with the keys {_listed(fillers)}."
        problems.append(source.problem((), "is not one mapping.", remedy))
        return Parsed(model.model_validate(fillers), problems, [()])
    data = {k: v for k, v in source.documents[0].items() if not k.startswith(SPARE_PREFIX)}
    repaired = list[KeyPath]()
    while True:
        try:
            return Parsed(model.model_validate(data), problems, repaired)
        except ValidationError as failure:
            errors = failure.errors()
        if not repaired:
            problems += _describe(model, source, errors)
            data = copy.deepcopy(data)
        for error in errors:
            path = _path(error)
            if error["type"] == "extra_forbidden" and (meant := _meant(model, path)):
                repaired.append((*path[:-1], meant))
            repaired.append(_repair(data, path, fillers))


def _path(error: ErrorDetails) -> KeyPath:
    return tuple(part for part in error["loc"] if part != "[key]")


def _repair(data: Any, path: KeyPath, fillers: Any) -> KeyPath:
    """Fill in or drop the value at `path`, or the list that holds it. Return what changed."""
    key = path[0]
    filler = fillers.get(key) if isinstance(fillers, dict) else None
    child, has_inner = data.get(key), isinstance(filler, dict)
    if len(path) > 1 and isinstance(child, dict) and (path[1] in child or has_inner):
        return (key, *_repair(child, path[1:], filler))
    if filler is None:
        data.pop(key, None)
    else:
        data[key] = copy.deepcopy(filler)
    return (key,)


def _describe(model: type[Model], source: Source, errors: list[ErrorDetails]) -> list[Problem]:
    unknown = [_path(error) for error in errors if error["type"] == "extra_forbidden"]
    misspelt = {(*path[:-1], _meant(model, path)) for path in unknown}
    return [
        source.problem(_path(error), *_explain(model, error))
        for error in errors
        if not (error["type"] == "missing" and _path(error) in misspelt)
    ]


def _explain(model: type[Model], error: ErrorDetails) -> tuple[str, str]:
    path = _path(error)
    if error["type"] == "invalid":
        return error["ctx"]["message"], error["ctx"]["remedy"]
    owner, key = _owner(model, path)
    if error["type"] == "extra_forbidden":
        if key in _HINTS:
            return "unknown key.", _HINTS[key]
        if meant := _meant(model, path):
            return "unknown key.", f"Did you mean `{meant}`?"
        return "unknown key.", f"The keys here are {_listed(owner.by_key())}."
    wanted = f"`{key}`: {owner.by_key()[key].description}"
    if error["type"] == "missing":
        return "is missing.", f"Add {wanted}"
    return _SHAPES.get(error["type"], error["msg"].replace("Input should", "must") + "."), wanted


def _owner(model: type[Model], path: KeyPath) -> tuple[type[Model], str]:
    """Return the innermost model on `path`, and the key that the path has in it."""
    key, rest = str(path[0]), path[1:]
    field = model.by_key().get(key)
    inner, depth = model_in(field.annotation) if field else (None, 0)
    return _owner(inner, rest[depth:]) if inner and len(rest) > depth else (model, key)


def _meant(model: type[Model], path: KeyPath) -> str | None:
    owner, key = _owner(model, path)
    return _SYNONYMS[key] if _SYNONYMS.get(key) in owner.by_key() else closest(key, owner.by_key())


def closest(word: str, choices: Iterable[str]) -> str | None:
    word, choices = word.lower(), list(choices)
    containing = [choice for choice in choices if len(word) > 2 and word in choice]
    return next(iter(difflib.get_close_matches(word, choices, 1, 0.7) + containing), None)


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(f"`{key}`" for key in keys)
