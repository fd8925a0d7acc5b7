"""Sizes of memory and of tensors, as people write them."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

# Shared memory is sized in powers of two, so "kb" means KiB.
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}
_PATTERN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([km])i?)?b?\s*")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def byte_count(size: object) -> int | None:
    """The bytes in 32768, "32kb" or "32 KiB", or None if it is no size."""
    if isinstance(size, Integral) and not isinstance(size, bool):
        size = str(size)
    match = _PATTERN.fullmatch(size.lower()) if isinstance(size, str) else None
    count = float(match[1]) * _UNITS[match[2] or ""] if match else None
    return int(count) if count is not None and count.is_integer() else None


def evaluate_size(
    text: str, sizes: Mapping[str, Any], minimum: Callable[..., Any], maximum: Callable[..., Any]
) -> Any:
    """The value of "2*n + 1", or of a size as JAX prints it. Any part may be a key of `sizes`."""
    functions = {"min": minimum, "max": maximum, "floordiv": operator.floordiv, "mod": operator.mod}

    def parse(text: str) -> ast.expr:
        try:
            return ast.parse(text.strip().replace("^", "**"), mode="eval").body
        except SyntaxError:
            raise ValueError(f"{text!r} is not a size") from None

    known = {ast.dump(parse(name)): value for name, value in sizes.items()}

    def visit(node: ast.expr) -> Any:
        match node:
            case _ if ast.dump(node) in known:
                return known[ast.dump(node)]
            case ast.Constant(int(number)):
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -visit(operand)
            case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))):
                return math.prod([visit(base)] * power)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](visit(left), visit(right))
            case ast.Call(ast.Name(name), [left, right]) if name in functions:
                return functions[name](visit(left), visit(right))
        raise ValueError(f"the size {text!r} needs {ast.unparse(node)}, which no input gives")

    return visit(parse(text))
