"""Small things that many ops do with axes."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from taria._aten._dtypes import as_index
from taria._aten._sizes import Size
from taria.dsl import i32


def axes_of(x: Array, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """No dims mean all, and a scalar accepts dim 0."""
    dims = [dims] if isinstance(dims, int) else dims
    return tuple(sorted(dim % x.ndim for dim in dims) if dims and x.ndim else range(x.ndim))


def per_axis(values: Sequence[Any], rank: int) -> list[Any]:
    """One value may stand for all axes."""
    return list(values) * rank if len(values) == 1 else list(values)


def along(vector: Any, axis: int, rank: int) -> Any:
    """Shaped to broadcast along one axis."""
    others = tuple(each for each in range(rank) if each != axis % rank)
    return (np if isinstance(vector, np.ndarray) else jnp).expand_dims(vector, others)


def resized(shape: Sequence[Size], axis: int, *sizes: Size) -> tuple[Size, ...]:
    """With these sizes in place of one."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def positions(size: Size) -> Any:
    """0, 1, 2, ...: a constant, where it can be."""
    return np.arange(size, dtype=i32) if isinstance(size, int) else lax.iota(i32, size)


def take(x: Array, indices: Any, axis: int) -> Array:
    """A module cannot raise, so an index that is out of range is clamped."""
    return jnp.take(x, as_index(indices), axis, mode="clip")


def padded(x: Array, widths: Sequence[tuple[Size, Size]], value: Any) -> Array:
    """Pad the last axes. A negative width crops."""
    if all(width == 0 for pair in widths for width in pair):
        return x
    return lax.pad(x, value, [(0, 0, 0)] * (x.ndim - len(widths)) + [(*pair, 0) for pair in widths])
