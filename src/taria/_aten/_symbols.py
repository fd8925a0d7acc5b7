"""The symbols of PyTorch's shapes as JAX's.

The two simplify differently: for a strided convolution one writes h // 2, and the other
(h - 2) // 2 + 1. Each expression is therefore given one spelling in JAX, and keeps it.
"""

import math
import operator
from functools import partial, reduce
from typing import Any

import sympy
import torch

from taria._aten._dtypes import cast, is_array
from taria._aten._ops import padded
from taria._aten._sizes import compute, is_symbolic
from taria.errors import UnsupportedError

_FUNCTIONS: dict[str, Any] = {
    **{"Add": operator.add, "Mul": operator.mul, "Max": max, "Min": min, "Abs": operator.abs},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("FloorToInt", "floor"), math.floor),
    **dict.fromkeys(("CeilToInt", "ceiling"), math.ceil),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), math.trunc),
    **{"RoundToInt": round, "ToFloat": float},
    **{"OpaqueUnaryFn_sqrt": math.sqrt, "OpaqueUnaryFn_log2": math.log2},
    **{"Equality": operator.eq, "StrictLessThan": operator.lt, "LessThan": operator.le},
    **{"Unequality": operator.ne, "StrictGreaterThan": operator.gt, "GreaterThan": operator.ge},
    **{"And": operator.and_, "Or": operator.or_, "Not": operator.not_},
}


def expression_of(number: Any) -> Any:
    return (
        number.node.expr if isinstance(number, torch.types.py_sym_types) else sympy.sympify(number)
    )


def linear_parts(size: Any) -> tuple[int, int, Any]:
    """The size as `offset + factor * term`."""
    offset, rest = size.as_coeff_Add()
    factor, term = rest.as_coeff_Mul()
    return (int(offset), int(factor), term) if factor.is_Integer else (int(offset), 1, rest)


class Symbols:
    """A value is a number, a size, a `Ratio`, or a scalar array where it came from a tensor."""

    def __init__(self, values: dict[Any, Any]) -> None:
        self._values = dict(values)

    def copy(self) -> "Symbols":
        return Symbols(self._values)

    def define(self, expression: Any, value: Any) -> None:
        self._values[expression] = value

    def value(self, expression: Any) -> Any:
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression not in self._values:
            self._values[expression] = self._computed(expression)
        return self._values[expression]

    def _computed(self, expression: Any) -> Any:
        function = _FUNCTIONS.get(type(expression).__name__)
        if function is None:
            raise UnsupportedError(f"the size or number {expression} cannot be converted")
        operands = list(map(self.value, expression.args))
        if len(operands) == 1:
            return compute(function, *operands)
        return reduce(partial(compute, function), operands)

    def conformed(self, array: Any, example: Any) -> Any:
        """With its sizes spelled as they are everywhere else."""
        if not (is_array(array) and isinstance(example, torch.Tensor)):
            return array
        widths = []
        for theirs, ours in zip(map(expression_of, example.shape), array.shape, strict=True):
            self._learn(theirs, ours)
            wanted = self.value(theirs)
            if is_array(wanted):
                raise UnsupportedError("a shape depends on the values in a tensor")
            assert is_symbolic(wanted - ours) or wanted == ours, f"a size is {ours}, not {wanted}"
            widths.append((0, wanted - ours))  # It is 0 whenever the program's guards hold.
        return padded(array, widths, cast(0, array.dtype))

    def _learn(self, expression: Any, size: Any) -> None:
        offset, factor, term = linear_parts(expression)
        is_new = (term.is_Function or term.is_Symbol) and term not in self._values
        if is_new and (size - offset) % factor == 0:
            self._values[term] = (size - offset) // factor
