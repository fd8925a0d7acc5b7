"""`grid_sample`, with which video codecs warp one frame towards the next."""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import add
from typing import Any

import jax.numpy as jnp
from jax import Array

from taria._aten._dtypes import cast, widened
from taria._aten._ops._resampling import cubic, triangle
from taria._aten._ops._table import rule
from taria._aten._sizes import Size
from taria.dsl import i32

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


@rule("grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(x: Array, grid: Array, mode: int, padding: int, corners: bool) -> Array:
    x, grid, (batch, channels, *space) = widened(x), widened(grid), x.shape
    flat, shape = x.reshape(batch, channels, -1), (batch, channels, *grid.shape[1:-1])
    grid = grid.reshape(batch, 1, -1, len(space))
    by_axis = (  # A grid lists the last axis first.
        _taps(grid[..., -1 - axis], size, mode, padding, corners) for axis, size in enumerate(space)
    )
    terms = []
    for taps in product(*by_axis):
        index, weight = taps[0]
        for size, (position, share) in zip(space[1:], taps[1:], strict=True):
            index, weight = index * cast(size, i32) + position, weight * share
        terms.append(jnp.take_along_axis(flat, index, 2, mode="clip") * weight)
    return reduce(add, terms).reshape(shape)


def _taps(
    coordinate: Array, size: Size, mode: int, padding: int, corners: bool
) -> Iterator[tuple[Array, Array]]:
    """The inputs along one axis that each output reads, and their weights."""
    length = cast(size, coordinate.dtype)
    source = (coordinate + 1) / 2 * (length - 1) if corners else ((coordinate + 1) * length - 1) / 2
    if mode != _CUBIC:
        source = _brought_inside(source, length, padding, corners)
    below = jnp.round(source) if mode == _NEAREST else jnp.floor(source)
    for offset in ((0, 1), (0,), (-1, 0, 1, 2))[mode]:
        position, distance = below + offset, source - below - offset
        if mode == _CUBIC:
            position = _brought_inside(position, length, padding, corners)
        weight = (triangle, jnp.ones_like, cubic)[mode](distance)
        inside = jnp.clip(position, 0, length - 1)
        yield cast(inside, i32), jnp.where(position == inside, weight, 0)


def _brought_inside(source: Array, length: Any, padding: int, corners: bool) -> Array:
    if padding == _REFLECTION:
        low, span = (0, jnp.maximum(length - 1, 1)) if corners else (-0.5, length)
        source = low + span - jnp.abs(span - jnp.abs(source - low) % (2 * span))
    return source if padding == _ZEROS else jnp.clip(source, 0, length - 1)
