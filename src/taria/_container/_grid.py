"""How an array is cut into chunks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from numpy.typing import NDArray

Shape = tuple[int, ...]
Box = tuple[slice, ...]

# A near-cubic chunk lies in a file as many short runs. A row of chunks lies in a few long ones.
SLAB_BYTES = 32 << 20
_PREDICTED_AXES = 3
_LONG_RUN = 24


@dataclass(frozen=True)
class Grid:
    """Each axis in `parts` pieces, whose lengths differ by at most one.

    Chunks are numbered with the last axis fastest, or with `fortran` the first, so that they
    follow the order of the values in the file that they came from.
    """

    shape: Shape
    parts: Shape
    fortran: bool = False

    @classmethod
    @lru_cache(maxsize=64)
    def plan(cls, shape: Shape, aim: int, *, fortran: bool = False) -> "Grid":
        """Chunks of about `aim` values, and at most a quarter more."""
        if 0 in shape:
            return cls(shape, (0,) * len(shape), fortran)
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        if fortran and len(axes) > _PREDICTED_AXES:
            axes.reverse()  # The axes that are kept large must be those that are fast on disk.
        if len(axes) > _PREDICTED_AXES and shape[axes[-4]] >= max(_LONG_RUN, 2 * shape[axes[-3]]):
            axes[-4:-2] = axes[-3], axes[-4]  # Many time steps have more in common than few levels.
        # Shortest first: what a short axis leaves of its share goes to the longer ones.
        inner = sorted(axes[-_PREDICTED_AXES:], key=shape.__getitem__)
        outer = axes[:-_PREDICTED_AXES][::-1]
        parts, values = [1] * len(shape), 1
        for position, axis in enumerate(inner + outer):
            size = shape[axis]
            share = (aim / values) ** (1 / max(1, len(inner) - position))
            fewest = _ceil_div(size, (aim + aim // 4) // values)
            parts[axis] = min(size, max(fewest, round(size / share)))
            values *= _ceil_div(size, parts[axis])
        return cls(shape, tuple(parts), fortran)

    @cached_property
    def count(self) -> int:
        return math.prod(self.parts)

    @cached_property
    def chunk_shape(self) -> Shape:
        """That of the largest chunk."""
        return tuple(_ceil_div(n, k or 1) for n, k in zip(self.shape, self.parts, strict=True))

    @cached_property
    def whole(self) -> Box:
        return tuple(slice(0, size) for size in self.shape)

    def span(self, axis: int, part: int) -> slice:
        size, parts = self.shape[axis], self.parts[axis]
        return slice(part * size // parts, (part + 1) * size // parts)

    def part_at(self, axis: int, index: int) -> int:
        return ((index + 1) * self.parts[axis] - 1) // self.shape[axis]

    def number(self, parts: Sequence[int]) -> int:
        """The number of the chunk that is the given part of each axis."""
        number = 0
        for axis in reversed(self._fastest_first()):
            number = number * self.parts[axis] + parts[axis]
        return number

    def box(self, number: int) -> Box:
        if self.count == 1:
            return self.whole
        box = [slice(0)] * len(self.shape)
        for axis in self._fastest_first():
            number, part = divmod(number, self.parts[axis])
            box[axis] = self.span(axis, part)
        return tuple(box)

    def slabs(self, itemsize: int) -> Iterator[tuple[Box, range]]:
        """Runs of chunks that together form a box of at most `SLAB_BYTES`, in order."""
        if self.count == 1:
            yield self.whole, range(1)
        if self.count <= 1:
            return
        row = next((self.parts[axis] for axis in self._fastest_first() if self.parts[axis] > 1), 1)
        most = max(1, SLAB_BYTES // (math.prod(self.chunk_shape) * itemsize))
        for row_start in range(0, self.count, row):
            for first in range(row_start, row_start + row, most):
                numbers = range(first, min(first + most, row_start + row))
                corners = zip(self.box(first), self.box(numbers[-1]), strict=True)
                yield tuple(slice(low.start, high.stop) for low, high in corners), numbers

    def _fastest_first(self) -> range:
        return range(len(self.shape))[:: 1 if self.fortran else -1]


def slab_bytes() -> int:
    """The most of an array that is held at once while it is read or written."""
    return SLAB_BYTES


def box_shape(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def crop(array: NDArray[Any], box: Box) -> NDArray[Any]:
    """A view, even of a 0-d array, which `array[()]` would make a scalar."""
    return array[box] if box else array


def within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    return tuple(
        slice(span.start - origin.start, span.stop - origin.start)
        for span, origin in zip(box, outer, strict=True)
    )


def _ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
