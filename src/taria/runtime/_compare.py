"""Comparing a result with an expected one. NumPy only, since a GPU check carries this file."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from taria.runtime._types import TensorType


class Expected(NamedTuple):
    """JAX's result, and how far each value may be from it."""

    values: NDArray[Any]
    slack: NDArray[Any]


def distance(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        return np.abs(a.astype(np.complex128) - b.astype(np.complex128))


def difference(actual: NDArray[Any], expected: Expected) -> str | None:
    """How a result is wrong, or None if it is right."""
    wanted, slack = expected
    if TensorType.of(actual) != TensorType.of(wanted):
        return f"it is {TensorType.of(actual)}, not {TensorType.of(wanted)}"
    with np.errstate(all="ignore"):
        both_nan = (actual != actual) & (wanted != wanted)
        wrong = ~((actual == wanted) | both_nan | (distance(actual, wanted) < slack))
    if not wrong.any():
        return None
    first = tuple(map(int, np.argwhere(wrong)[0]))
    return (
        f"{wrong.sum()} of its {wrong.size} values are off; "
        f"at {list(first)} it has {actual[first]}, not {wanted[first]}"
    )
