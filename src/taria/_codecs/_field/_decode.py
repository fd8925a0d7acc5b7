"""Decoding a chunk. Malformed bytes raise ValueError or StreamError."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._codecs._field._engine import Engine
from taria._codecs._field._exceptions import read_exceptions
from taria._codecs._field._lattice import read_lattice
from taria._codecs._field._layout import Mode
from taria._codecs._field._levels import Grid
from taria._codecs._field._lossless import as_words, is_float, read_exact, read_palette
from taria._codecs._field._masks import read_mask
from taria._codecs._field._planes import read_planes
from taria._container import Cursor


def decode(
    engine: Engine, cursor: Cursor, mode: Mode, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[Any]:
    word, grid = np.dtype(f"u{dtype.itemsize}"), Grid(shape, None)
    if mode == Mode.CONSTANT:
        return np.full(shape, np.frombuffer(cursor.take(word.itemsize), word)[0]).view(dtype)
    if mode == Mode.PLANES:
        words = read_planes(engine, cursor, grid.size, word, rotate=is_float(dtype))
        return words.view(dtype).reshape(shape)
    if mode == Mode.MASK:
        return read_mask(engine, cursor, shape).astype(dtype, copy=False)
    if dtype.kind == "b":
        raise ValueError("booleans are not predicted")

    layers = read_exceptions(engine, cursor, shape, word)
    if layers:
        grid = Grid(shape, reduce(np.logical_or, (layer.mask for layer in layers)))
    if mode == Mode.EXCEPTIONS:
        chunk = np.zeros(shape, dtype)
    elif mode == Mode.LATTICE:
        chunk = read_lattice(engine, cursor, grid, dtype)
        layers += read_exceptions(engine, cursor, shape, word)
    else:
        read = read_exact if mode == Mode.EXACT else read_palette
        chunk = read(engine, cursor, grid, dtype)
    for layer in layers:
        layer.restore(as_words(chunk))
    return chunk
