"""Matrix products, convolutions and attention, in the forms that Taria's kernels look for."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from taria._aten._dtypes import DType, cast, summed_in
from taria._aten._ops._axes import along, per_axis
from taria._aten._ops._pointwise import is_number, times
from taria._aten._ops._refusals import check_no_dropout
from taria._aten._ops._table import rule, typed
from taria.dsl import f32, i32


@typed("mm", "bmm", "matmul", "_int_mm")
def _matmul(dtype: DType, x: Array, y: Array) -> Array:
    return jnp.matmul(cast(x, dtype), cast(y, dtype), preferred_element_type=summed_in(dtype))


@typed("addmm")
def _addmm(dtype: DType, bias: Array, x: Array, y: Array, *, beta: Any, alpha: Any) -> Array:
    wide = summed_in(dtype)
    product = times(_matmul(dtype, x, y), cast(alpha, wide))
    return product if is_number(beta, 0) else product + times(cast(bias, wide), cast(beta, wide))


@typed("linear")
def linear(dtype: DType, x: Array, weight: Array, bias: Array | None) -> Array:
    wide = summed_in(dtype)
    weight = weight.T if isinstance(weight, np.ndarray) else jnp.transpose(weight)
    contracted = (((x.ndim - 1,), (0,)), ((), ()))
    y = lax.dot_general(
        cast(x, dtype), cast(weight, dtype), contracted, preferred_element_type=wide
    )
    return y if bias is None else y + cast(bias, wide)


@typed("convolution")
def _convolution(
    dtype: DType,
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Array:
    rank, wide = weight.ndim - 2, summed_in(dtype)
    stride, padding, dilation, output_padding = (
        per_axis(each, rank) for each in (stride, padding, dilation, output_padding)
    )
    widths, spread = [(width, width) for width in padding], [1] * rank
    if transposed:
        weight, stride, spread = _transposed(weight, groups), spread, stride
        reach = [step * (size - 1) for step, size in zip(dilation, weight.shape[2:], strict=True)]
        widths = [
            (full - width, full - width + extra)
            for full, width, extra in zip(reach, padding, output_padding, strict=True)
        ]
    y = lax.conv_general_dilated(
        cast(x, dtype),
        cast(weight, dtype),
        stride,
        widths,
        lhs_dilation=spread,
        rhs_dilation=dilation,
        feature_group_count=groups,
        preferred_element_type=wide,
    )
    return y if bias is None else y + along(cast(bias, wide), 1, y.ndim)


def _transposed(weight: Array, groups: int) -> Array:
    """The weights of the plain convolution that does the same to an input spread out by zeros."""
    inputs, outputs, *window = weight.shape
    grouped = weight.reshape(groups, inputs // groups, outputs, *window).swapaxes(1, 2)
    swapped = grouped.reshape(groups * outputs, inputs // groups, *window)
    return (np if isinstance(weight, np.ndarray) else jnp).flip(swapped, range(2, weight.ndim))


@rule("scaled_dot_product_attention")
def _attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: Any,
    enable_gqa: bool,
) -> Array:
    check_no_dropout(dropout)
    wide = summed_in(query.dtype)
    if enable_gqa:
        key, value = (jnp.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if scale is None:
        depth = query.shape[-1]
        scale = depth**-0.5 if isinstance(depth, int) else lax.rsqrt(cast(depth, f32))
    scores = jnp.einsum("...qd,...kd->...qk", query, key, preferred_element_type=wide)
    scores = times(scores, cast(scale, wide))
    hidden = cast(-np.inf, wide)
    if is_causal:
        rows, columns = (lax.broadcasted_iota(i32, scores.shape[-2:], axis) for axis in (0, 1))
        scores = jnp.where(columns <= rows, scores, hidden)
    if mask is not None:
        scores = (
            jnp.where(mask, scores, hidden) if mask.dtype == bool else scores + cast(mask, wide)
        )
    weights = cast(jax.nn.softmax(scores), value.dtype)
    y = jnp.einsum("...qk,...kd->...qd", weights, value, preferred_element_type=wide)
    if mask is None:
        return y
    # A query that may see no key gets zeros, where softmax gives NaN.
    sees_any = (mask if mask.dtype == bool else mask != -np.inf).any(-1, keepdims=True)
    is_known = isinstance(sees_any, np.ndarray) and sees_any.all()
    return y if is_known else jnp.where(sees_any, y, cast(0, wide))
