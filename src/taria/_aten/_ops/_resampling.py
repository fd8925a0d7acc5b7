"""Interpolation, one axis at a time. Positions are constants wherever the sizes are."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from taria._aten._dtypes import cast, widened
from taria._aten._ops._axes import along, positions, take
from taria._aten._ops._table import rule
from taria._aten._sizes import Size, scaled
from taria.dsl import f32, i32
from taria.errors import UnsupportedError

Filter = Callable[[Any], Any]


def library_of(array: Any) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else jnp


def _axes(x: Array, size: Sequence[Size] | None, scales: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Each spatial axis, its new size and its factor. The `vec` overloads list the factors."""
    if len(scales) == 1 and not isinstance(scales[0], float):
        scales = scales[0] or [None] * (x.ndim - 2)
    size = size or [scaled(old, by) for old, by in zip(x.shape[2:], scales, strict=True)]
    return list(zip(range(2, x.ndim), size, scales, strict=True))


def _step(old: Size, new: Size, factor: float | None, corners: bool, dtype: Any) -> Any:
    """The distance between two outputs, in inputs."""
    if corners:
        gaps = cast(new - 1, dtype)
        return cast(old - 1, dtype) / library_of(gaps).maximum(gaps, 1) * (gaps > 0)
    if factor:
        return cast(1 / factor, dtype)
    if whole := next((n for n in range(1, 17) if old == n * new or new == n * old), None):
        return cast(whole if old == whole * new else 1 / whole, dtype)
    return cast(old, dtype) / cast(new, dtype)


def _nearest(x: Array, size: Sequence[Size] | None, *scales: Any, exact: bool) -> Array:
    repeats = [1] * x.ndim
    for axis, new, factor in _axes(x, size, scales):
        old = x.shape[axis]
        whole = new // old
        # For an image that keeps or doubles a side, PyTorch looks at no factor.
        is_plain = factor in (None, whole) or (x.ndim == 4 and not exact and whole in (1, 2))
        if isinstance(whole, int) and whole * old == new and is_plain:
            repeats[axis] = whole
        else:
            centres = positions(new).astype(f32) + np.float32(0.5 * exact)
            x = take(x, (centres * _step(old, new, factor, False, f32)).astype(i32), axis)
    return repeated(x, repeats)


def repeated(x: Array, repeats: Sequence[int]) -> Array:
    """Each element several times along each axis, by one broadcast."""
    shape: list[Size] = []
    kept = []
    for size, count in zip(x.shape, repeats, strict=True):
        kept.append(len(shape))
        shape += [size, count] if count != 1 else [size]
    final = [size * count for size, count in zip(x.shape, repeats, strict=True)]
    return lax.broadcast_in_dim(x, shape, kept).reshape(final)


def triangle(distance: Any) -> Any:
    return library_of(distance).maximum(1 - abs(distance), 0)


def cubic(distance: Any, a: float = -0.75) -> Any:
    """Keys's kernel."""
    d, where = abs(distance), library_of(distance).where
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return where(d <= 1, near, far * (d < 2))


def _lanczos(distance: Any) -> Any:
    sinc = library_of(distance).sinc
    return sinc(distance) * sinc(distance / 3) * (abs(distance) < 3)


def weighted_sum(x: Array, axis: int, first: Any, weights: Sequence[Any]) -> Array:
    """Output i is the sum over k of `weights[k][i]` times input `first[i] + k`."""
    terms = (
        take(x, first + k, axis) * along(cast(weight, x.dtype), axis, x.ndim)
        for k, weight in enumerate(weights)
    )
    return reduce(add, terms)


def by_matrix(x: Array, axis: int, matrix: Array) -> Array:
    """For windows whose length is known only at run time. `matrix` is [new size, old size]."""
    return jnp.moveaxis(jnp.tensordot(x, cast(matrix, x.dtype), (axis, 1)), -1, axis)


def _floats(x: Array) -> Array:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise UnsupportedError(
            f"interpolation of {x.dtype} is not supported", hint="convert it to a float first"
        )
    return widened(x)


def _interpolate(
    x: Array, size: Sequence[Size] | None, corners: bool, *scales: Any, radius: int
) -> Array:
    x = _floats(x)
    for axis, new, factor in reversed(_axes(x, size, scales)):
        if new == x.shape[axis] and (radius == 1 or factor in (None, 1)):
            continue
        step = _step(x.shape[axis], new, factor, corners, x.dtype)
        index = positions(new).astype(x.dtype)
        source = index * step if corners else (index + 0.5) * step - 0.5
        below = library_of(source).floor(source)
        kernel = triangle if radius == 1 else cubic
        weights = [kernel(source - below - k) for k in range(1 - radius, radius + 1)]
        x = weighted_sum(x, axis, below.astype(i32) + (1 - radius), weights)
    return x


def _antialias(
    x: Array, size: Sequence[Size] | None, corners: bool, *scales: Any, radius: int, kernel: Filter
) -> Array:
    """The kernel widens as the image shrinks, and what falls outside the image is left out."""
    x = _floats(x)
    for axis, new, factor in reversed(_axes(x, size, scales)):
        old = x.shape[axis]
        if new == old:
            continue
        step = _step(old, new, factor, corners, x.dtype)
        stretch = library_of(step).maximum(step, 1)
        centres = (positions(new).astype(x.dtype) + 0.5) * step
        first, index = None, positions(old)[None]
        if library_of(step) is np:
            first = library_of(centres).maximum(centres - radius * stretch + 0.5, 0).astype(i32)
            index = first[:, None] + positions(2 * math.ceil(radius * stretch) + 1)
        weights = kernel((index.astype(x.dtype) + 0.5 - centres[:, None]) / stretch)
        weights = weights * (index < cast(old, i32))
        weights = weights / weights.sum(1, keepdims=True)
        x = (
            by_matrix(x, axis, weights)
            if first is None
            else weighted_sum(x, axis, first, weights.T)
        )
    return x


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    rule(f"upsample_nearest{_rank}d")(partial(_nearest, exact=False))
    rule(f"_upsample_nearest_exact{_rank}d")(partial(_nearest, exact=True))
    rule(f"upsample_{_linear}{_rank}d")(partial(_interpolate, radius=1))
rule("upsample_bicubic2d")(partial(_interpolate, radius=2))
rule("_upsample_bilinear2d_aa")(partial(_antialias, radius=1, kernel=triangle))
rule("_upsample_bicubic2d_aa")(partial(_antialias, radius=2, kernel=partial(cubic, a=-0.5)))
rule("_upsample_lanczos2d_aa")(partial(_antialias, radius=3, kernel=_lanczos))
