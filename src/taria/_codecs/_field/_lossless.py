"""The ways to predict values exactly: as integers, as the bits of floats, or through a palette."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._codecs._field._engine import Engine
from taria._codecs._field._integers import read_integers, write_integers
from taria._codecs._field._levels import Grid
from taria._codecs._field._masks import read_mask, write_mask
from taria._codecs._field._sample import Sample
from taria._container import Cursor, varint

_POSITIVE, _NEGATIVE, _MIXED = range(3)
_VALUES_PER_ENTRY = 16  # With fewer, a palette costs what it saves.


def as_words(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(f"u{array.itemsize}")


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"


def write_exact(engine: Engine, grid: Grid, chunk: NDArray[Any], preset: str) -> bytes:
    """A float is its sign, as a mask, and the integer that its other bits make."""
    if not is_float(chunk.dtype):
        return write_integers(engine, grid, chunk.astype(np.int64), preset)
    words, sign = as_words(chunk), _sign_bit(chunk.dtype)
    negative = words >= sign
    coded = negative if grid.skipped is None else negative[~grid.skipped]
    if coded.any() and not coded.all():
        signs = bytes([_MIXED]) + write_mask(engine, negative)
    else:
        signs = bytes([_NEGATIVE if coded.any() else _POSITIVE])
    return signs + write_integers(engine, grid, (words & sign - 1).astype(np.int64), preset)


def read_exact(engine: Engine, cursor: Cursor, grid: Grid, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not is_float(dtype):
        return read_integers(engine, cursor, grid).astype(dtype)
    signs = cursor.take(1)[0]
    negative = read_mask(engine, cursor, grid.shape) if signs == _MIXED else signs == _NEGATIVE
    words = read_integers(engine, cursor, grid).astype(f"u{dtype.itemsize}")
    words |= np.multiply(negative, _sign_bit(dtype), dtype=words.dtype)
    return words.view(dtype)


def _sign_bit(dtype: np.dtype[Any]) -> Any:
    return np.dtype(f"u{dtype.itemsize}").type(1 << 8 * dtype.itemsize - 1)


def _ordered(words: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Signed integers in the order of the values. It is its own inverse."""
    signed = words.view(f"i{dtype.itemsize}")
    if not is_float(dtype):
        return signed ^ np.iinfo(signed.dtype).min if dtype.kind == "u" else signed
    return signed ^ (signed >> 8 * dtype.itemsize - 1 & np.iinfo(signed.dtype).max)


def write_palette(
    engine: Engine, grid: Grid, chunk: NDArray[Any], sample: Sample, bound: float, preset: str
) -> bytes | None:
    """For values that were once packed or rounded. None unless they are over a step apart."""
    step = 2 * bound if is_float(chunk.dtype) else 2 * int(bound) + 1
    if chunk.itemsize == 1 or not sample.may_have_palette() or sample.finest_gap() <= 1.2 * step:
        return None
    keys = _ordered(chunk, chunk.dtype)
    palette = np.unique(keys if grid.skipped is None else keys[~grid.skipped])
    if palette.size * _VALUES_PER_ENTRY > grid.size:
        return None
    entries = _ordered(palette, chunk.dtype).view(chunk.dtype)
    values = entries.astype(np.float64)
    above = np.searchsorted(values, sample.values).clip(1, palette.size - 1)
    gaps = np.maximum(values[above] - values[above - 1], step)
    if step and np.log2(gaps / step).mean() < 0.3:
        return None
    line = Grid((1, 1, palette.size), None)
    table = write_exact(engine, line, entries.reshape(line.shape), preset)
    ranks = np.searchsorted(palette, keys).astype(np.int64, copy=False)
    return varint(palette.size) + table + write_integers(engine, grid, ranks, preset)


def read_palette(engine: Engine, cursor: Cursor, grid: Grid, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not 0 < (size := cursor.varint()) <= grid.size:
        raise ValueError("the palette is larger than the chunk")
    entries = as_words(read_exact(engine, cursor, Grid((1, 1, size), None), dtype))
    return entries.take(read_integers(engine, cursor, grid), mode="clip").view(dtype)
