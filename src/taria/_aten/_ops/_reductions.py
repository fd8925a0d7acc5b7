"""Sums, extremes, scans, sorting and distances."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from taria._aten._dtypes import DType, cast, summed_in, widened
from taria._aten._ops._axes import axes_of, take
from taria._aten._ops._pointwise import power
from taria._aten._ops._shapes import sliced
from taria._aten._ops._table import rule, typed
from taria._aten._sizes import Size
from taria.dsl import i32

Dims = int | Sequence[int] | None


def _arithmetic(
    reduction: Any, dtype: DType, x: Array, dims: Dims = None, keepdim: bool = False
) -> Array:
    x = widened(cast(x, dtype))
    return reduction(x, axes_of(x, dims), keepdims=keepdim)


def _selecting(reduction: Any, x: Array, dims: Dims = None, keepdim: bool = False) -> Array:
    return reduction(x, axes_of(x, dims), keepdims=keepdim)


for _name in ("sum", "prod", "mean"):
    typed(_name)(partial(_arithmetic, getattr(jnp, _name)))
rule("amax", "max.default")(partial(_selecting, jnp.max))
rule("amin", "min.default")(partial(_selecting, jnp.min))


@rule("any")
def _any(x: Array, dims: Dims = None, keepdim: bool = False) -> Array:
    return jnp.any(x, () if dims == [] else axes_of(x, dims), keepdims=keepdim)


def _index_of(search: Any, x: Array, dim: int | None, keepdim: bool) -> Array:
    axes = axes_of(x, dim)
    flat, axis = (x, axes[0]) if len(axes) == 1 else (x.ravel(), 0)
    index = search(flat, axis, i32)
    return lax.expand_dims(index, axes) if keepdim else index


def _extreme(reduction: Any, search: Any, x: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    return _selecting(reduction, x, dim, keepdim), _index_of(search, x, dim, keepdim)


rule("argmax")(partial(_index_of, lax.argmax))
rule("argmin")(partial(_index_of, lax.argmin))
rule("max.dim")(partial(_extreme, jnp.max, lax.argmax))
rule("min.dim")(partial(_extreme, jnp.min, lax.argmin))


@rule("var.correction")
def _variance(x: Array, dims: Dims, *, correction: float | None, keepdim: bool) -> Array:
    x, axes = widened(x), axes_of(x, dims)
    count = cast(math.prod(x.shape[axis] for axis in axes), x.dtype)
    squares = jnp.sum(lax.square(x - jnp.mean(x, axes, keepdims=True)), axes, keepdims=keepdim)
    return squares / jnp.maximum(count - (1 if correction is None else correction), 0)


@rule("var_mean.correction")
def _variance_and_mean(x: Array, dims: Dims, *, correction: Any, keepdim: bool) -> list[Array]:
    mean = _arithmetic(jnp.mean, x.dtype, x, dims, keepdim)
    return [_variance(x, dims, correction=correction, keepdim=keepdim), mean]


def _norm(x: Array, order: float, axes: tuple[int, ...], keepdim: bool = False) -> Array:
    if math.isinf(order):
        return (jnp.max if order > 0 else jnp.min)(jnp.abs(x), axes, keepdims=keepdim)
    if order == 0:
        return jnp.sum(x != 0, axes, x.dtype, keepdims=keepdim)
    sizes = x if order == 2 and x.dtype.kind == "f" else jnp.abs(x)
    return power(jnp.sum(power(sizes, order), axes, keepdims=keepdim), 1 / order)


@typed("linalg_vector_norm")
def _vector_norm(dtype: DType, x: Array, order: float, dims: Dims, keepdim: bool) -> Array:
    x = x if x.dtype.kind == "c" else cast(x, summed_in(dtype))
    return _norm(x, order, axes_of(x, dims), keepdim)


@rule("cdist", "_cdist_forward")
def _distances(x: Array, y: Array, order: float, mode: int | None = None) -> Array:
    differences = widened(x)[..., :, None, :] - widened(y)[..., None, :, :]
    return _norm(jnp.asarray(differences), order, (differences.ndim - 1,))


@rule("_pdist_forward")
def _distances_within(x: Array, order: float) -> Array:
    first, second = (take(widened(x), rows, 0) for rows in np.triu_indices(x.shape[0], 1))
    return _norm(first - second, order, (1,))


def _scan(function: Any, dtype: DType, x: Array, dim: int) -> Array:
    x = widened(cast(x, dtype))
    return function(x, dim % x.ndim) if x.ndim else x


for _name, _function in (
    ("cumsum", lax.cumsum),
    ("cumprod", lax.cumprod),
    ("logcumsumexp", lax.cumlogsumexp),
):
    typed(_name)(partial(_scan, _function))


@rule("sort")
def _sort(
    x: Array, *by_position: Any, stable: bool = True, dim: int = -1, descending: bool = False
) -> tuple[Array, Array]:
    """Always stably. One overload takes by keyword what the other takes by position."""
    dim, descending = by_position or (dim, descending)
    if not x.ndim:
        return x, jnp.zeros((), i32)
    axis = dim % x.ndim
    pair = (x, lax.broadcasted_iota(i32, x.shape, axis))
    flipped = partial(lax.rev, dimensions=[axis] * descending)
    values, indices = map(flipped, lax.sort(tuple(map(flipped, pair)), axis, num_keys=1))
    return values, indices


@rule("topk")
def _top(x: Array, k: Size, dim: int, largest: bool, is_sorted: bool) -> Sequence[Array]:
    ordered = _sort(x, dim, largest)
    return [sliced(each, dim, 0, k) for each in ordered] if x.ndim else ordered


@rule("searchsorted.Tensor")
def _search_sorted(
    edges: Array, x: Array, *, out_int32: bool, right: bool, side: str | None, sorter: Any
) -> Array:
    """By counting, which suits the short tables that quantizers have."""
    edges = edges if edges.ndim == 1 else edges[..., None, :]
    is_beyond = x[..., None] < edges if right or side == "right" else x[..., None] <= edges
    return jnp.sum(~is_beyond, -1, i32)


@rule("bucketize.Tensor")
def _bucketize(x: Array, edges: Array, *, out_int32: bool, right: bool) -> Array:
    return _search_sorted(edges, x, out_int32=out_int32, right=right, side=None, sorter=None)
