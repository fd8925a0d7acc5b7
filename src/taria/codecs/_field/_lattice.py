"""Between values and the integers that the module codes: the one place with floating point.

Decoding is an exact sum, one multiplication and one rounding to the dtype, so it gives the same bits
on every machine.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from taria.codecs._field._engine import Engine
from taria.codecs._field._integers import read_integers, read_signed, write_integers, write_signed
from taria.codecs._field._levels import (
    LEVEL_BITS,
    MOST_STEP_BITS,
    Grid,
    read_levels,
    write_levels,
)
from taria.codecs._field._lossless import is_float
from taria.codecs._wire import Cursor

# Up to here, float64's own rounding takes under a thousandth of the bound.
MOST_STEPS_FROM_ZERO = 2.0**40
MOST_STEPS_ACROSS = 2.0 ** (LEVEL_BITS - 1)
_ROOMY_BITS = 23  # A filter's sum has room for differences of about this length.
_BLOCK = 1 << 15  # Values, so that float64 intermediates stay in the cache.
_PATCH_BITS = 24
_WIDE, _CLIPPED = 1, 2  # Flags.


@dataclass(frozen=True)
class Lattice:
    """Level n stands for (n + base) · unit, less half a unit if a step has several."""

    unit: float
    base: int
    step_bits: int
    is_clipped: bool

    def to_levels(self, chunk: NDArray[Any], levels: NDArray[Any]) -> None:
        for part, scaled in _blocks(chunk.size):
            np.multiply(chunk.reshape(-1)[part], 1 / self.unit, scaled, dtype=np.float64)
            # After this sum, the float's bits count whole numbers.
            scaled += _ROUNDER - self.base
            np.subtract(scaled.view(np.int64), _ROUNDER_BITS, levels[part], casting="unsafe")

    def to_values(self, levels: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        values = np.empty(levels.size, dtype)
        for part, scaled in _blocks(levels.size):
            np.add(levels[part], self.base - 0.5 * bool(self.step_bits), scaled)
            scaled *= self.unit
            if not is_float(dtype):
                np.rint(scaled, scaled)
            if self.is_clipped:
                scaled.clip(*_limits(dtype), scaled)
            # Libraries differ on whether they round to bfloat16 in one step or two.
            values[part] = scaled.astype(np.float32) if dtype.kind == "V" else scaled
        return values


_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))


def _blocks(size: int) -> Iterator[tuple[slice, NDArray[np.float64]]]:
    buffer = np.empty(min(size, _BLOCK))
    for start in range(0, size, _BLOCK):
        stop = min(start + _BLOCK, size)
        yield slice(start, stop), buffer[: stop - start]


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    if is_float(dtype):
        return -float(ml_dtypes.finfo(dtype).max), float(ml_dtypes.finfo(dtype).max)
    return max(np.iinfo(dtype).min, -(2.0**62)), min(np.iinfo(dtype).max, 2.0**62)


def spacing(values: Any, dtype: np.dtype[Any]) -> Any:
    """The distance between a float dtype's numbers around these."""
    info = ml_dtypes.finfo(dtype)
    exponents = np.frexp(np.maximum(np.abs(values), float(info.smallest_normal)))[1]
    return np.ldexp(float(info.eps), exponents - 1)


def choose_radius(
    bound: float, largest: float, sample: NDArray[Any], dtype: np.dtype[Any]
) -> tuple[float, bool]:
    """How far a value may move before it is rounded to its dtype, and whether that is safe.

    Where the dtype is coarse, it is cheaper to aim wide and patch the few values that miss.
    """
    if not is_float(dtype):
        return math.floor(bound) + 0.5, True
    if (rounding := 0.51 * float(spacing(largest + bound, dtype))) <= bound / 64:
        return bound - rounding, True
    gaps = spacing(sample, dtype)
    tolerated = (np.floor(bound / gaps) + 0.5) * gaps

    def cost(radius: float) -> float:
        return _PATCH_BITS * np.maximum(1 - tolerated / radius, 0).mean() - math.log2(radius)

    return min(
        (bound * (1 - 2.0**-n) for n in range(1, 7)), key=cost
    ) if gaps.size else bound, False


def write_lattice(
    engine: Engine,
    grid: Grid,
    chunk: NDArray[Any],
    extremes: tuple[float, float],
    radius: float,
    preset: str,
    *,
    dtype: np.dtype[Any],
    decode: bool,
) -> tuple[bytes, NDArray[Any] | None]:
    """The bytes, and on request the values that they decode to."""
    lattice, is_wide = fit_lattice(float(grid.first(chunk)), extremes, radius, dtype)
    header = bytes([_WIDE * is_wide | _CLIPPED * lattice.is_clipped])
    header += struct.pack(">d", lattice.unit)[:4] + write_signed(lattice.base)
    decoded: NDArray[Any] | None
    if is_wide:
        lattice.to_levels(chunk, decoded := np.empty(grid.size, np.int64))
        data = write_integers(engine, grid, decoded.reshape(grid.shape), preset)
    else:
        lattice.to_levels(chunk, levels := grid.new_levels())
        data, decoded = write_levels(engine, grid, levels, lattice.step_bits, preset, decode=decode)
    if not decode or decoded is None:
        return header + data, None
    return header + data, lattice.to_values(decoded, dtype).reshape(grid.shape)


def fit_lattice(
    first: float, extremes: tuple[float, float], radius: float, dtype: np.dtype[Any]
) -> tuple[Lattice, bool]:
    """A lattice on which `first` has level 0, and whether its levels need over 32 bits."""
    (low, high), (least, most) = extremes, _limits(dtype)
    steps = (high - low) / (2 * radius)
    step_bits = min(max(_ROOMY_BITS - math.frexp(steps)[1], 0), MOST_STEP_BITS)
    # Rounding errors grow with the distance from zero. The second term covers the unit's own.
    safe = radius * (1 - 2.0**-20) - max(-low, high) * 2.0**-50
    unit = _parse_unit(struct.pack(">d", math.ldexp(2 * safe, -step_bits))[:4])
    is_clipped = not least < low - radius <= high + radius < most
    lattice = Lattice(unit, round(first * (1 / unit)), step_bits, is_clipped)
    return lattice, steps > MOST_STEPS_ACROSS


def read_lattice(engine: Engine, cursor: Cursor, grid: Grid, dtype: np.dtype[Any]) -> NDArray[Any]:
    flags, unit, base = cursor.take(1)[0], _parse_unit(cursor.take(4)), read_signed(cursor)
    if dtype.kind == "b":
        raise ValueError("booleans have no lattice")

    def to_values(levels: NDArray[Any], step_bits: int) -> NDArray[Any]:
        lattice = Lattice(unit, base, step_bits, bool(flags & _CLIPPED))
        return lattice.to_values(levels.reshape(-1), dtype).reshape(grid.shape)

    if flags & _WIDE:
        return to_values(read_integers(engine, cursor, grid), 0)
    with read_levels(engine, cursor, grid) as (levels, step_bits):
        return to_values(levels, step_bits)


def _parse_unit(leading: bytes) -> float:
    """A unit is the first four bytes of a big-endian float64."""
    return struct.unpack(">d", bytes(leading) + bytes(4))[0]
