"""Which chunks an index touches, and what it takes from each."""

import bisect
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from taria._container._grid import Box, Grid, Shape
from taria.errors import ArgumentError


class _OutOfRange(ArgumentError, IndexError):
    """Python's iteration ends on an IndexError."""


class _Overlap(NamedTuple):
    """What one part of an axis gives to a selection."""

    part: int
    in_part: slice
    in_selection: slice


class Selection:
    """A basic NumPy index. Gather `pieces` into an array of `shape`, then apply `finish`."""

    def __init__(self, grid: Grid, index: Any) -> None:
        self._grid = grid
        self._ranges: list[range] = []  # All ascending.
        finish: list[Any] = []
        items = index if isinstance(index, tuple) else (index,)
        for item in _spelled_out(items, len(grid.shape)):
            if item is None or item is ...:
                finish.append(item)
                continue
            wanted = _range_of(item, grid.shape[len(self._ranges)])
            direction = 1 if wanted.step > 0 else -1
            self._ranges.append(wanted[::direction])
            finish.append(slice(None, None, direction) if isinstance(item, slice) else 0)
        self.finish = tuple(finish)
        self.shape: Shape = tuple(map(len, self._ranges))

    def pieces(self) -> tuple[int, Iterator[tuple[int, Box, Box]]]:
        """How many chunks, and for each its number, the box to take and where to put it."""
        if 0 in self.shape:
            return 0, iter(())
        axes = [list(self._overlaps(axis)) for axis in range(len(self.shape))]
        pieces = (
            (
                self._grid.number([overlap.part for overlap in overlaps]),
                tuple(overlap.in_part for overlap in overlaps),
                tuple(overlap.in_selection for overlap in overlaps),
            )
            for overlaps in itertools.product(*axes)
        )
        return math.prod(map(len, axes)), pieces

    def _overlaps(self, axis: int) -> Iterator[_Overlap]:
        wanted, start = self._ranges[axis], 0
        while start < len(wanted):
            part = self._grid.part_at(axis, wanted[start])
            span = self._grid.span(axis, part)
            stop = bisect.bisect_left(wanted, span.stop, start)
            first, last = wanted[start] - span.start, wanted[stop - 1] - span.start
            yield _Overlap(part, slice(first, last + 1, wanted.step), slice(start, stop))
            start = stop


def _spelled_out(items: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """With an item for every axis. An ellipsis stays, as it keeps a 0-d result an array."""
    ellipses = [position for position, item in enumerate(items) if item is ...]
    missing = rank - sum(item is not None and item is not ... for item in items)
    if missing < 0 or len(ellipses) > 1:
        raise _OutOfRange(f"the index {items} does not fit an array with {rank} axes")
    position = ellipses[0] if ellipses else len(items)
    return (*items[:position], *[slice(None)] * missing, *items[position:])


def _range_of(item: Any, size: int) -> range:
    try:
        if isinstance(item, slice):
            return range(size)[item]
        if isinstance(item, bool):
            raise TypeError  # To NumPy it is a mask.
        index = operator.index(item)
    except (TypeError, ValueError):
        raise ArgumentError(
            f"a stored array takes whole numbers, slices, None and ... as indexes, not {item!r}",
            hint="read a slice, and index that",
        ) from None
    if not -size <= index < size:
        raise _OutOfRange(f"the index {index} is outside an axis of length {size}")
    return range(index % size, index % size + 1)
