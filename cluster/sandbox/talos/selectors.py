"""The part of CEL that link and disk selectors use."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

_AS_PYTHON = {"&&": " and ", "||": " or ", "!": " not "}
_TOKENS = re.compile(r""""[^"]*"|'[^']*'|&&|\|\||!(?!=)|(?<=\d)u\b""")
_CONSTANTS: dict[str, object] = {"true": True, "false": False} | {
    f"{letter}{suffix}": base**power
    for letters, suffix, base in (("kMGTP", "B", 1000), ("KMGTP", "iB", 1024))
    for power, letter in enumerate(letters, 1)
}
_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


class UnknownSelector(Exception):
    pass


def glob(pattern: str, text: str) -> bool:
    """Only `*` is special, and it crosses slashes."""
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text))


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "mac": lambda address: address.hex(":"),
    "glob": glob,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "contains": operator.contains,
    "matches": lambda text, pattern: bool(re.search(pattern, text)),
}


def selects(expression: str, mac: str) -> bool:
    """Whether the expression picks a virtio NIC with that address."""
    address = bytes.fromhex(mac.replace(":", ""))
    link = {"permanent_addr": address, "hardware_addr": address, "driver": "virtio_net", "type": 1}
    return holds(expression, link=link)


def holds(expression: str, **names: object) -> bool:
    def translated(token: re.Match[str]) -> str:
        return _AS_PYTHON.get(token[0], token[0].removesuffix("u"))

    source = _TOKENS.sub(translated, expression)
    try:
        return _evaluate(ast.parse(f"({source})", mode="eval").body, _CONSTANTS | names) is True
    except (SyntaxError, KeyError, TypeError, AttributeError, re.error):
        raise UnknownSelector(expression) from None


def _evaluate(term: ast.expr, names: Mapping[str, Any]) -> Any:
    def values(*terms: ast.expr) -> list[Any]:
        return [_evaluate(each, names) for each in terms]

    match term:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name):
            return names[name]
        case ast.List(elts=items):
            return values(*items)
        case ast.Attribute(value=owner, attr=field):
            return _evaluate(owner, names)[field]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return not _evaluate(operand, names)
        case ast.BoolOp(op=logic, values=operands):
            return (all if isinstance(logic, ast.And) else any)(values(*operands))
        case ast.Compare(left=left, ops=[test], comparators=[right]):
            return _OPERATORS[type(test)](*values(left, right))
        case ast.BinOp(left=left, op=arithmetic, right=right):
            return _OPERATORS[type(arithmetic)](*values(left, right))
        case ast.Call(func=ast.Name(id=function), args=arguments):
            return _FUNCTIONS[function](*values(*arguments))
        case ast.Call(func=ast.Attribute(value=receiver, attr=method), args=arguments):
            return _FUNCTIONS[method](*values(receiver, *arguments))
    raise SyntaxError
