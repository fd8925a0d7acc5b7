"""Sizes that pass through scalar tensors, as the paddings of transformers' audio codecs do.

To PyTorch such a size depends on data. It is followed here, so that `item()` gives a size again.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch.fx import Node

from taria._aten._dtypes import is_array
from taria._aten._sizes import Ratio, compute, is_symbolic

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("scalar_tensor", "_to_copy", "clone", "alias"), lambda x: x),
    "add": partial(compute, operator.add),
    "sub": lambda x, y: compute(operator.add, x, compute(operator.mul, y, -1)),
    "neg": lambda x: compute(operator.mul, x, -1),
    "mul": partial(compute, operator.mul),
    "div": partial(compute, operator.truediv),
    "ceil": partial(compute, math.ceil),
    "floor": partial(compute, math.floor),
}


class ScalarSizes:
    def __init__(self) -> None:
        self._numbers: dict[Any, Any] = {}

    def follow(self, node: Node, args: list[Any], result: Any) -> Any:
        """The node's result, or the size that it stands for if it is a call of `item()`."""
        name = node.target.__name__.partition(".")[0]
        if name == "_local_scalar_dense":
            return self._numbers.get(node.args[0], result)
        is_plain = not {"alpha", "rounding_mode"} & set(node.kwargs) and len(args) <= 2
        if name in _FUNCTIONS and is_plain and result.shape == () and result.dtype.itemsize >= 4:
            numbers = list(map(self._number, node.args, args))
            if not any(map(is_array, numbers)):
                number = _FUNCTIONS[name](*numbers)
                if isinstance(number, Ratio) and result.dtype.kind == "i":
                    number = number.trunc()
                if isinstance(number, Ratio | int) or is_symbolic(number):
                    self._numbers[node] = number
        return result

    def _number(self, operand: Any, value: Any) -> Any:
        is_constant = isinstance(value, np.ndarray) and value.dtype.kind in "if"
        return value.item() if is_constant else self._numbers.get(operand, value)
