"""Normalizations and softmax. Their statistics are at least f32, and take two passes."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from taria._aten._dtypes import cast, widened
from taria._aten._ops._axes import along, axes_of
from taria._aten._ops._refusals import kept_state
from taria._aten._ops._table import rule
from taria._aten._sizes import Size

Normalized = tuple[Array, Array, Array]  # With the mean, and the reciprocal of the deviation.


@rule("_softmax")
def _softmax(x: Array, dim: int, half_to_float: bool) -> Array:
    return jax.nn.softmax(widened(x), axes_of(x, dim))


@rule("_log_softmax")
def _log_softmax(x: Array, dim: int, half_to_float: bool) -> Array:
    return jax.nn.log_softmax(widened(x), axes_of(x, dim))


def _affine(x: Array, weight: Any, bias: Any) -> Array:
    x = x if weight is None else x * cast(weight, x.dtype)
    return x if bias is None else x + cast(bias, x.dtype)


def _by_channel(x: Array, *vectors: Any) -> list[Any]:
    return [None if vector is None else along(vector, 1, x.ndim) for vector in vectors]


def _standardize(x: Array, axes: Sequence[int], epsilon: float) -> Normalized:
    x = widened(x)
    mean = jnp.mean(x, axes, keepdims=True)
    centred = x - mean
    scale = lax.rsqrt(jnp.mean(lax.square(centred), axes, keepdims=True) + epsilon)
    return centred * scale, mean, scale


@rule("native_layer_norm")
def _layer_norm(x: Array, shape: Sequence[Size], weight: Any, bias: Any, eps: float) -> Normalized:
    y, mean, scale = _standardize(x, range(x.ndim - len(shape), x.ndim), eps)
    return _affine(y, weight, bias), mean, scale


@rule("native_group_norm")
def _group_norm(
    x: Array, weight: Any, bias: Any, n: Size, c: Size, area: Size, groups: int, eps: float
) -> Normalized:
    """Only the sums are reshaped into groups, which leaves the large tensor free in its layout."""
    x, (batch, channels, *space) = widened(x), x.shape
    grouped, spatial = (batch, groups, channels // groups), tuple(range(2, x.ndim))
    count = cast(math.prod(space) * grouped[2], x.dtype)

    def group_mean(values: Array) -> Array:
        return jnp.sum(values, spatial).reshape(grouped).sum(2) / count

    def spread(statistic: Array) -> Array:
        by_channel = lax.broadcast_in_dim(statistic, grouped, (0, 1)).reshape(batch, channels)
        return lax.expand_dims(by_channel, spatial)

    mean = group_mean(x)
    centred = x - spread(mean)
    scale = lax.rsqrt(group_mean(lax.square(centred)) + eps)
    return _affine(centred * spread(scale), *_by_channel(x, weight, bias)), mean, scale


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(
    x: Array, weight: Any, bias: Any, mean: Array, variance: Array, momentum: float, eps: float
) -> Normalized:
    x = widened(x)
    mean, variance = cast(mean, x.dtype), cast(variance, x.dtype)
    scale = _affine((variance + eps) ** -0.5, weight, None)
    mean, scale, bias = _by_channel(x, mean, scale, bias)
    nothing: Any = np.zeros(0, x.dtype)
    return _affine(x - mean, scale, bias), nothing, nothing


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_by_batch(
    x: Array, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Normalized:
    y, mean, scale = _standardize(x, (0, *range(2, x.ndim)), eps)
    return _affine(y, *_by_channel(x, weight, bias)), mean.ravel(), scale.ravel()


@rule("instance_norm")
def _instance_norm(
    x: Array,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Array:
    if not use_input_stats:
        return _batch_norm(x, weight, bias, mean, variance, momentum, eps)[0]
    if mean is not None:
        raise kept_state("running_mean")
    y = _standardize(x, range(2, x.ndim), eps)[0]
    return _affine(y, *_by_channel(x, weight, bias))
