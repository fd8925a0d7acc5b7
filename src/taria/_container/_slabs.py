"""Joining decoded chunks into an array, or into slabs of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._container._dtypes import DType
from taria._container._grid import Box, Shape, box_shape, within
from taria._container._header import Entry
from taria.errors import StreamError

Slabs = Iterator[tuple[Box, NDArray[Any]]]


def whole(entry: Entry, chunks: Iterator[NDArray[Any]]) -> NDArray[Any]:
    """An array, from the next of `chunks`."""
    return _join(entry, entry.grid.whole, range(entry.grid.count), chunks)


def slabs(entry: Entry, chunks: Iterator[NDArray[Any]]) -> Slabs:
    """An array in pieces of bounded size, from the next of `chunks`."""
    for box, numbers in entry.grid.slabs(entry.dtype.itemsize):
        yield box, _join(entry, box, numbers, chunks)


def _join(entry: Entry, box: Box, numbers: range, chunks: Iterator[NDArray[Any]]) -> NDArray[Any]:
    if len(numbers) == 1:
        return next(chunks)
    values = allocate(box_shape(box), entry.dtype)
    for number in numbers:
        values[within(entry.grid.box(number), box)] = next(chunks)
    return values


def allocate(shape: Shape, dtype: DType) -> NDArray[Any]:
    try:
        # Assigning to records skips their padding.
        return np.zeros(shape, dtype) if dtype.names else np.empty(shape, dtype)
    except MemoryError:
        raise StreamError(
            f"there is not enough memory for an array of shape {shape}",
            hint="read it in slices with taria.codecs.Reader, or use `taria decompress`",
        ) from None
