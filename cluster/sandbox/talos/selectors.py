"""The part of CEL that link selectors use: comparisons, `mac`, `glob` and logic."""

import ast
import re
from fnmatch import fnmatchcase

_AS_PYTHON = {"&&": " and ", "||": " or ", "!": " not "}


class UnknownSelector(Exception):
    pass


def selects(expression: str, mac: str) -> bool:
    """Whether the expression picks a virtio NIC with that address."""
    address = bytes.fromhex(mac.replace(":", ""))
    link = {"permanent_addr": address, "hardware_addr": address, "driver": "virtio_net", "type": 1}
    source = re.sub(r"&&|\|\||!(?!=)", lambda found: _AS_PYTHON[found[0]], expression)
    try:
        return _evaluate(ast.parse(f"({source})", mode="eval").body, link) is True
    except SyntaxError:
        raise UnknownSelector(expression) from None


def _evaluate(term: ast.expr, link: dict[str, object]) -> object:
    match term:
        case ast.Constant(value=value):
            return value
        case ast.Name(id="true" | "false" as word):
            return word == "true"
        case ast.Attribute(value=ast.Name(id="link"), attr=field) if field in link:
            return link[field]
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return not _evaluate(operand, link)
        case ast.BoolOp(op=operator, values=operands):
            combine = all if isinstance(operator, ast.And) else any
            return combine(_evaluate(operand, link) for operand in operands)
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as test], comparators=[right]):
            return (_evaluate(left, link) == _evaluate(right, link)) == isinstance(test, ast.Eq)
        case ast.Call(func=ast.Name(id=function), args=arguments):
            match function, [_evaluate(argument, link) for argument in arguments]:
                case "mac", [bytes(address)]:
                    return address.hex(":")
                case "glob", [str(pattern), str(text)]:
                    return fnmatchcase(text, pattern)
    raise UnknownSelector(ast.unparse(term))
