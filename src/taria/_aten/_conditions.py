"""Conditions on sizes, written as Python: "s0 % 8 == 0 and s1 >= 4"."""

import ast
import math
import operator
from collections.abc import Mapping
from functools import cache, partial, reduce
from typing import Any

from taria._aten._dtypes import is_array
from taria._aten._sizes import Ratio, Size, compute, is_symbolic
from taria.errors import UnsupportedError

_OPERATORS: dict[type, Any] = {
    **{ast.Add: operator.add, ast.Mult: operator.mul, ast.Pow: operator.pow},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
}
_FUNCTIONS: dict[str, Any] = {
    **{function.__name__: function for function in (min, max, float, operator.abs)},
    **{function.__name__: function for function in (math.floor, math.ceil, math.trunc)},
}


def margin(condition: str, sizes: Mapping[str, Size]) -> Size:
    """A size that is negative just where the condition fails, as an entry point records it."""
    try:
        return _margin(_parsed(condition), sizes)
    except ValueError:
        raise UnsupportedError(
            f"the program assumes something of its sizes that cannot be checked: {condition}"
        ) from None


@cache
def _parsed(condition: str) -> ast.expr:
    return ast.parse(condition, mode="eval").body


def _margin(node: ast.expr, sizes: Mapping[str, Size]) -> Size:
    match node:
        case ast.Constant(bool(is_true)):
            return is_true - 1
        case ast.UnaryOp(ast.Not(), operand):
            return -1 - _margin(operand, sizes)
        case ast.BoolOp(op, parts):
            combine = partial(compute, min if isinstance(op, ast.And) else max)
            return reduce(combine, (_margin(part, sizes) for part in parts))
        case ast.Compare(left, [op], [right]):
            excess = _whole(_value(ast.BinOp(left, ast.Sub(), right), sizes))
            if isinstance(op, ast.Eq | ast.NotEq):
                distance = compute(operator.abs, excess)
                return -distance if isinstance(op, ast.Eq) else distance - 1
            excess = excess if isinstance(op, ast.Gt | ast.GtE) else -excess
            return excess - int(isinstance(op, ast.Gt | ast.Lt))
    raise ValueError


def _whole(number: Any) -> Size:
    """With the same sign."""
    if is_array(number):
        raise ValueError
    if isinstance(number, float):
        return (number > 0) - (number < 0)
    return number.top if isinstance(number, Ratio) else number


def _value(node: ast.expr, sizes: Mapping[str, Size]) -> Any:
    match node:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.Name(name) if name in sizes:
            return sizes[name]
        case ast.UnaryOp(ast.USub(), operand):
            return compute(operator.mul, -1, _value(operand, sizes))
        case ast.BinOp(left, ast.Sub(), right):
            return _value(ast.BinOp(left, ast.Add(), ast.UnaryOp(ast.USub(), right)), sizes)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            first, second = _value(left, sizes), _value(right, sizes)
            if isinstance(op, ast.FloorDiv | ast.Mod) and (is_symbolic(second) or second == 0):
                second = compute(max, second, 1)  # Another condition rules out a zero.
            return compute(_OPERATORS[type(op)], first, second)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments):
            if function := _FUNCTIONS.get(name.removeprefix("sym_")):
                first, *rest = (_value(argument, sizes) for argument in arguments)
                return (
                    reduce(partial(compute, function), rest, first)
                    if rest
                    else compute(function, first)
                )
    raise ValueError
