"""Values of varying length as plain arrays: the length of each, and all of them end to end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._container import DType

Array = NDArray[Any]


def split(rows: Array, dtype: DType) -> tuple[Array, Array]:
    """From an array of objects, each of which is an array of `dtype`."""
    lengths = np.array([len(row) for row in rows.flat], "<i8").reshape(rows.shape)
    values = np.zeros(lengths.sum(), dtype)
    for row, end in zip(rows.flat, lengths.cumsum(), strict=True):
        if len(row):  # NumPy assigns the fields of records by position.
            values[end - len(row) : end] = row[list(dtype.names)] if dtype.names else row
    return lengths, values


def join(lengths: Array, values: Array) -> Array:
    if lengths.min(initial=0) < 0 or lengths.sum() != len(values):
        raise ValueError("the lengths of its rows do not add up")
    rows = np.empty(lengths.size, object)
    for number, (length, end) in enumerate(zip(lengths.flat, lengths.cumsum(), strict=True)):
        rows[number] = values[end - length : end]
    return rows.reshape(lengths.shape)
