"""A grid of integers, each to within half a step: what the module's predictor codes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._codecs._field import _format as fmt
from taria._codecs._field._buffers import (
    check_consumed,
    lanes_for,
    padded,
    read_stream,
    rounded,
    write_stream,
)
from taria._codecs._field._engine import Engine
from taria._codecs._field._masks import Mask, pack_rows, words_in
from taria._codecs._field._schedule import Level, Shape, make_plan
from taria._codecs._field._survey import survey
from taria._container import Cursor, UnknownFeatureError

MOST_STEP_BITS = 5
LEVEL_BITS = 29  # A level's size must stay below 2^this, so that sums of two cannot overflow.
_OVERRUN = 2 * fmt.GROUP  # The kernels load whole vectors, past the end of the last row.


@dataclass(frozen=True)
class Grid:
    """The points to code. Skipped ones may hold anything, and decode to anything."""

    shape: Shape
    skipped: Mask | None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def new_levels(self) -> NDArray[np.int32]:
        """Room for `write_levels`' input. Fill its first `size` elements."""
        return np.empty(rounded(self.size + _OVERRUN), np.int32)

    def first(self, values: NDArray[Any]) -> Any:
        """The value that should get level 0."""
        return values.flat[0 if self.skipped is None else self.skipped.argmin()]

    def mask(self) -> NDArray[np.int16]:
        if self.skipped is None:
            return np.zeros(rounded(words_in(self.shape) + 1), np.int16)
        return padded(pack_rows(self.skipped), spare=1)


def choose_plan(
    grid: Grid, levels: NDArray[np.int32], step_bits: int, preset: str
) -> tuple[tuple[Level, ...], NDArray[np.int32]]:
    found = survey(levels[: grid.size].reshape(grid.shape), grid.skipped, step_bits)
    coded = grid.size - (0 if grid.skipped is None else np.count_nonzero(grid.skipped))
    lanes = lanes_for(grid.size, found.bits * coded)
    return found.levels, _plan(grid, found.levels, preset, step_bits, lanes)


def write_levels(
    engine: Engine,
    grid: Grid,
    levels: NDArray[np.int32],
    step_bits: int,
    preset: str,
    *,
    decode: bool = False,
) -> tuple[bytes, NDArray[np.int32] | None]:
    """The bytes, and on request the levels that they decode to."""
    pyramid, plan = choose_plan(grid, levels, step_bits, preset)
    header = bytes([plan[0, _column("preset")] << 4 | step_bits, *(each.code for each in pyramid)])
    plan[:, _column("wants_levels")] = decode
    for lanes in (int(plan[0, _column("lanes")]), fmt.MOST_LANES):
        plan[:, _column("lanes")] = lanes
        with engine.call("encode", levels, grid.mask(), plan) as (stream, length, decoded):
            if (words := length.read()[0]) >= 0:
                data = header + write_stream(lanes, stream.borrow(words))
                return data, decoded.read(grid.size) if decode else None
    raise OverflowError("the levels take more than 32 bits each")


@contextmanager
def read_levels(
    engine: Engine, cursor: Cursor, grid: Grid
) -> Iterator[tuple[NDArray[np.int32], int]]:
    """The levels, which are only lent, and the bits of their step."""
    preset, step_bits = divmod(cursor.take(1)[0], 16)
    if preset >= len(fmt.PRESETS):
        raise UnknownFeatureError(f"preset {preset} of the field codec")
    if step_bits > MOST_STEP_BITS:
        raise ValueError("the step is too large")
    pyramid = _read_pyramid(cursor, grid.shape)
    lanes, words = read_stream(cursor)
    plan = _plan(grid, pyramid, list(fmt.PRESETS)[preset], step_bits, lanes)
    with engine.call("decode", padded(words, spare=1), grid.mask(), plan) as (levels, length):
        check_consumed(words, length.read())
        yield levels.borrow(grid.size), step_bits


def _read_pyramid(cursor: Cursor, shape: tuple[int, ...]) -> tuple[Level, ...]:
    pyramid, steps = [], 0
    while math.prod(shape) > 1:
        level = Level.from_code(cursor.take(1)[0])
        if not level.suits(shape) or (steps := steps + level.steps(shape)) > fmt.STEPS - 2:
            raise ValueError("the levels do not fit the chunk")
        pyramid.append(level)
        shape = level.coarsen(shape)
    return tuple(pyramid)


def _column(name: str) -> int:
    return fmt.Step._fields.index(name)


def _plan(
    grid: Grid, pyramid: tuple[Level, ...], preset: str, step_bits: int, lanes: int
) -> NDArray[np.int32]:
    plan = make_plan(grid.shape, pyramid, preset).copy()
    own = {"step_bits": step_bits, "is_masked": grid.skipped is not None, "lanes": lanes}
    for name, number in (own | {"wants_levels": 1}).items():
        plan[:, _column(name)] = number
    return plan
