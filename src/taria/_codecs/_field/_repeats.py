"""Values that are copies of others: held or tiled slices, mirror images, and shifted rows.

Each kind takes the copies out, and codes what is left as a payload of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, product
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from taria._codecs._field._engine import Engine
from taria._codecs._field._grid import Coded, Encode, Grid, count
from taria._codecs._field._layout import Mode
from taria._codecs._field._masks import Mask, read_mask, write_mask
from taria._codecs._field._sample import scattered_points
from taria._codecs._field._words import as_words, is_float, read_range, widened, write_range
from taria._container import Cursor, Settings, Shape, deflate, varint

_EARLIER, _MIRRORED, _NEGATED = range(3)  # Where a slice's source is.
_SAMPLES = 256
_MIN_SIZE, _MIN_SIDE = 1024, 8
_MIN_SHARE = 0.15  # Of the values, that must be copies.
_NEAR = 1 / 64  # Of the bound. A simulation's symmetry holds only to within its rounding.


class Repeat(Protocol):
    @property
    def is_regular(self) -> bool:
        """Whether it is sure to be worth taking."""

    def header(self, engine: Engine, dtype: np.dtype[Any]) -> bytes: ...

    def rest(self, grid: Grid) -> Grid: ...

    def reduce(self, chunk: NDArray[Any]) -> NDArray[Any]: ...

    def restore(self, rest: NDArray[Any]) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Slices:
    """Along an axis, slice i may be a copy of slice i - `number`, or of slice `number` - i.

    Those are left out, so what remains is a smaller chunk with no holes.
    """

    axis: int
    kind: int
    number: int
    copies: Mask
    ends: tuple[float, float] = (0, 0)  # That a negated copy is kept within.

    @property
    def is_regular(self) -> bool:
        return count(self.copies) >= 0.4 * self.copies.size and len(self._packed()) < 64

    def header(self, engine: Engine, dtype: np.dtype[Any]) -> bytes:
        ends = write_range(self.ends, dtype) if self.kind == _NEGATED else b""
        fields = bytes([Mode.SLICES, self.axis, self.kind]) + varint(self.number)
        return fields + self._packed() + ends

    @classmethod
    def read(cls, cursor: Cursor, shape: Shape, dtype: np.dtype[Any]) -> "Slices":
        (axis, kind), number = cursor.take(2), cursor.varint()
        if axis > 2 or kind > (_NEGATED if is_float(dtype) else _MIRRORED) or number > shape[axis]:
            raise ValueError("the repeated slices do not fit the chunk")
        packed = np.frombuffer(cursor.inflate(-(-shape[axis] // 8)), np.uint8)
        copies = np.unpackbits(packed, count=shape[axis], bitorder="little") == 1
        if (copies & ~_has_source(kind, number, shape[axis])).any():
            raise ValueError("a slice is a copy of none before it")
        return cls(
            axis, kind, number, copies, read_range(cursor, dtype) if kind == _NEGATED else (0, 0)
        )

    def rest(self, grid: Grid) -> Grid:
        shape = list(grid.shape)
        shape[self.axis] -= count(self.copies)
        return Grid(tuple(shape), None)

    def reduce(self, chunk: NDArray[Any]) -> NDArray[Any]:
        return chunk.compress(~self.copies, self.axis)

    def restore(self, rest: NDArray[Any]) -> NDArray[Any]:
        if self.kind == _EARLIER:
            sources = _originals(self.copies, self.number)
        else:
            sources = np.where(self.copies, self.number - (own := np.arange(self.copies.size)), own)
        chunk = rest.take(((~self.copies).cumsum() - 1)[sources], self.axis)
        if self.kind == _NEGATED:
            slices, (low, high) = np.moveaxis(chunk, self.axis, 0), np.array(self.ends, chunk.dtype)
            negated = -slices[self.copies]
            slices[self.copies] = np.where(
                negated < low, low, np.where(negated > high, high, negated)
            )
        return chunk

    def _packed(self) -> bytes:
        return deflate(np.packbits(self.copies, bitorder="little"))


@dataclass(frozen=True)
class Copies:
    """Each point of a mask is a copy of the one that lies `distance` before it."""

    distance: int
    mask: Mask
    is_regular = False

    def header(self, engine: Engine, dtype: np.dtype[Any]) -> bytes:
        return Mode.COPIES.byte + varint(self.distance) + write_mask(engine, self.mask)

    @classmethod
    def read(cls, engine: Engine, cursor: Cursor, shape: Shape) -> "Copies":
        distance, mask = cursor.varint(), read_mask(engine, cursor, shape)
        if not 0 < distance < mask.size or mask.reshape(-1)[:distance].any():
            raise ValueError("a value is a copy of none before it")
        return cls(distance, mask)

    def rest(self, grid: Grid) -> Grid:
        return grid.without(self.mask)

    def reduce(self, chunk: NDArray[Any]) -> NDArray[Any]:
        return chunk

    def restore(self, rest: NDArray[Any]) -> NDArray[Any]:
        return rest.take(_originals(self.mask.reshape(-1), self.distance)).reshape(rest.shape)


@dataclass(frozen=True)
class Symmetric:
    """The chunk is its own transpose in two axes, so it needs only one triangle."""

    axes: tuple[int, int]
    is_regular = False

    def header(self, engine: Engine, dtype: np.dtype[Any]) -> bytes:
        return bytes([Mode.SYMMETRIC, *self.axes])

    @classmethod
    def read(cls, cursor: Cursor, shape: Shape) -> "Symmetric":
        first, second = cursor.take(2)
        if not first < second <= 2 or shape[first] != shape[second]:
            raise ValueError("the chunk has no such transpose")
        return cls((first, second))

    def rest(self, grid: Grid) -> Grid:
        return grid.without(np.broadcast_to(self._copies(grid.shape), grid.shape).copy())

    def reduce(self, chunk: NDArray[Any]) -> NDArray[Any]:
        return chunk

    def restore(self, rest: NDArray[Any]) -> NDArray[Any]:
        words = as_words(rest)
        whole = np.where(self._copies(rest.shape), words.swapaxes(*self.axes), words)
        return np.ascontiguousarray(whole).view(rest.dtype)

    def _copies(self, shape: Shape) -> Mask:
        indexes = np.indices(shape, sparse=True)
        return indexes[self.axes[0]] > indexes[self.axes[1]]


def write_repeat(
    engine: Engine,
    grid: Grid,
    chunk: NDArray[Any],
    repeat: Repeat,
    settings: Settings,
    encode: Encode,
) -> Coded:
    rest = repeat.reduce(chunk)
    inner = encode(rest, settings, repeat.rest(grid).skipped)
    decoded = None if settings.is_exact else rest if inner.decoded is None else inner.decoded
    data = repeat.header(engine, chunk.dtype) + inner.data
    return Coded(data, None if decoded is None else repeat.restore(decoded))


def find_repeat(
    grid: Grid, chunk: NDArray[Any], settings: Settings
) -> tuple[Repeat, Settings] | None:
    """Also the settings for the rest, which leave room for how far a copy is from its source."""
    if grid.size < _MIN_SIZE or not (finder := _Finder(grid, chunk, settings)).values.size:
        return None
    # A source must be a point that this payload decodes, and only `Copies` sees to that.
    found = finder.slices() or finder.symmetric() if grid.skipped is None else None
    if not (found := found or finder.copies()):
        return None
    repeat, distance = found
    if distance and settings.bound:
        settings = replace(settings, bound=math.nextafter(settings.bound - 2 * distance, 0))
    return repeat, settings


class _Finder:
    """Each guess is tried on a sample, and only then on the whole chunk."""

    def __init__(self, grid: Grid, chunk: NDArray[Any], settings: Settings) -> None:
        self._grid, self._chunk = grid, chunk
        points = _sample_points(grid.shape)
        if grid.skipped is not None:
            points = points[:, ~grid.skipped[tuple(points)]]
        # A background of one value matches itself everywhere, and says nothing.
        words = as_words(chunk)[tuple(points)]
        _, inverse, counts = np.unique(words, return_inverse=True, return_counts=True)
        is_telling = counts[inverse] * 4 < words.size
        self._points, self._is_rare = points[:, is_telling], counts[inverse][is_telling] <= 2
        self.values = chunk[tuple(self._points)]
        is_plain = not (settings.missing or settings.keep_extremes or settings.rewritable)
        self._may_negate = is_plain and is_float(chunk.dtype)
        # A faint value must not pass for a copy of another, or a sparse field's total would change.
        usual = np.nan_to_num(chunk[tuple(points)].astype(np.float64), posinf=0, neginf=0)
        self._near = _NEAR * min(settings.bound or settings.rms, _NEAR * np.abs(usual).mean())
        self._near *= self._may_negate and not settings.keep_zeros

    def slices(self) -> tuple[Repeat, float] | None:
        for axis, size in enumerate(self._chunk.shape):
            for kind, number in self._guesses(axis) if size > 1 else ():
                own, sources = self._points[axis], self._points.copy()
                sources[axis] = own - number if kind == _EARLIER else number - own
                is_inside = (sources[axis] >= 0) & (sources[axis] < size) & (sources[axis] != own)
                sources[axis] %= size
                matches = is_inside & self._agree(self.values, self._chunk[tuple(sources)], kind)
                if count(matches) < (_MIN_SHARE if kind == _EARLIER else 0.7) * matches.size:
                    continue
                if found := self._whole_slices(axis, kind, number):
                    return found
        return None

    def symmetric(self) -> tuple[Repeat, float] | None:
        for axes in combinations(range(3), 2):
            if self._chunk.shape[axes[0]] == self._chunk.shape[axes[1]] >= _MIN_SIDE:
                other = self._chunk.swapaxes(*axes)
                if all(
                    self._agree(self._chunk[part], other[part], _MIRRORED).all()
                    for part in (tuple(self._points), ...)
                ):
                    return Symmetric(axes), _distance(self._chunk, other)
        return None

    def copies(self) -> tuple[Repeat, float] | None:
        """Only rare values count, since a predictor does well where equal ones are common."""
        words, distances = as_words(self._chunk).reshape(-1), _distances(self._chunk.shape)
        own = np.ravel_multi_index(self._points[:, self._is_rare], self._chunk.shape)
        if own.size * 4 < self.values.size:
            return None
        sources = own - distances[:, None]
        matches = (sources >= 0) & (words.take(sources, mode="clip") == words[own])
        if (skipped := self._grid.skipped) is not None:
            matches &= ~skipped.take(sources, mode="clip")
        if (counts := matches.sum(axis=1)).max() < _MIN_SHARE * own.size:
            return None
        distance, mask = int(distances[counts.argmax()]), np.zeros(words.size, bool)
        mask[distance:] = words[distance:] == words[:-distance]
        if skipped is not None:
            mask[distance:] &= ~(skipped.reshape(-1)[distance:] | skipped.reshape(-1)[:-distance])
        return Copies(distance, self._grid.view(mask)), 0.0

    def _guesses(self, axis: int) -> Iterator[tuple[int, int]]:
        yield _EARLIER, 1
        if (size := self._chunk.shape[axis]) >= _MIN_SIDE:
            kinds = (_MIRRORED, _NEGATED) if self._may_negate else (_MIRRORED,)
            yield from product(kinds, (size - 1, size))
        # A period shows as a value that comes again along its line.
        middle = self._points[:, self.values.size // 2].tolist()
        line = np.moveaxis(as_words(self._chunk), axis, 2)[tuple(np.delete(middle, axis))]
        gaps = np.abs(np.flatnonzero(line == line[middle[axis]]) - middle[axis])
        yield from ((_EARLIER, gap) for gap in np.unique(gaps[gaps > 1])[:3].tolist())

    def _whole_slices(self, axis: int, kind: int, number: int) -> tuple[Repeat, float] | None:
        slices = np.moveaxis(self._chunk, axis, 0)
        copies = _has_source(kind, number, len(slices))
        first = int(copies.argmax())
        own = slices[first:]
        others = (
            slices[: len(own)] if kind == _EARLIER else slices[number - first :: -1][: len(own)]
        )
        copies[first:] &= self._agree(own, others, kind).all(axis=(1, 2))
        if count(copies) < _MIN_SHARE * copies.size:
            return None
        if kind == _EARLIER:
            return Slices(axis, kind, number, copies), 0.0
        own, others, ends = own[copies[first:]], others[copies[first:]], (0.0, 0.0)
        if kind == _NEGATED:
            others, ends = -others, (float(self._chunk.min()), float(self._chunk.max()))
        found = Slices(axis, kind, number, copies, ends), _distance(own, others)
        return found if np.isfinite(ends).all() else None

    def _agree(self, own: NDArray[Any], others: NDArray[Any], kind: int) -> Mask:
        others = -others if kind == _NEGATED else others
        is_same = as_words(own) == as_words(others)
        if kind == _EARLIER or not self._near:
            return is_same
        return is_same | (np.abs(np.subtract(own, others, dtype=np.float64)) <= self._near)


def _distance(own: NDArray[Any], others: NDArray[Any]) -> float:
    differs = as_words(own) != as_words(others)
    gaps = np.subtract(widened(own[differs]), widened(others[differs]), dtype=np.float64)
    return float(np.abs(gaps).max(initial=0))


def _has_source(kind: int, number: int, size: int) -> Mask:
    own = np.arange(size)
    sources = own - number if kind == _EARLIER else number - own
    return (sources >= 0) & (sources < own)


def _originals(copies: Mask, distance: int) -> NDArray[np.int32]:
    """Where each chain of copies starts."""
    own = np.zeros(-(-copies.size // (distance := distance or 1)) * distance, np.int32)
    own[: copies.size] = np.arange(copies.size, dtype=np.int32) * ~copies
    return np.maximum.accumulate(own.reshape(-1, distance)).reshape(-1)[: copies.size]


@lru_cache(maxsize=8)
def _sample_points(shape: Shape) -> NDArray[np.int32]:
    return scattered_points(shape, _SAMPLES)


@lru_cache(maxsize=8)
def _distances(shape: Shape) -> NDArray[np.int64]:
    """To the nearest points of this slice, and of the three before it."""
    offsets = np.array(list(product(range(4), (-1, 0, 1), (-1, 0, 1))))
    distances = np.unique(offsets @ [shape[1] * shape[2], shape[2], 1])
    return distances[(distances > 0) & (distances < math.prod(shape))]
