"""Routing convolutions to the CPU kernel, or to the better of IREE's own."""

import math
from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from taria.dsl import bf16, f16, f32, i16, i32
from taria.dsl._conv import Axis, pack_weights, pair_up, tiled_conv
from taria.kernels._conv_tiles import choose_tile
from taria.targets import VectorUnit
from taria.trace import Graph, Node, Value, expand, replaces, rewrite
from taria.trace._evaluate import rebind


def tile_convolutions(graph: Graph, *, unit: VectorUnit) -> Graph:
    """Replace each convolution of floats, or of i16 into i32, by `tiled_conv` on packed weights."""

    def rule(node: Node) -> Sequence[Value] | None:
        if node.op is lax.conv_general_dilated_p and _suits_kernel(node):
            return expand(node, partial(_as_tiled_conv, node, unit))
        return None

    return rewrite(graph, rule)


@replaces(lax.conv_general_dilated_p)
def pad_output_channels(node: Node, x: Array, weights: Array) -> Array | None:
    """In SPIR-V, IREE tiles a convolution only if its channels fill vectors of four."""
    _, weight_layout, y_layout = node.attributes["dimension_numbers"]
    features = weights.shape[weight_layout[0]]
    groups = node.attributes["feature_group_count"] * node.attributes["batch_group_count"]
    if groups > 1 or not isinstance(features, int) or features % 4 == 0:
        return None
    spare = [(0, -features % 4 * (axis == weight_layout[0])) for axis in range(weights.ndim)]
    y = lax.optimization_barrier(rebind(node, x, jnp.pad(weights, spare)))
    return lax.slice_in_dim(y, 0, features, axis=y_layout[1])


def _suits_kernel(node: Node) -> bool:
    x, weights = (value.type for value in node.inputs)
    types = (x, weights, *node.types)
    batch_axis = node.attributes["dimension_numbers"].lhs_spec[0]
    dtypes, inputs = (
        [type.dtype for type in types],
        node.attributes["dimension_numbers"].rhs_spec[1],
    )
    has_pairs = dtypes == [i16, i16, i32] and weights.is_static and weights.shape[inputs] % 2 == 0
    return (
        (has_pairs or set(dtypes) <= {f32, bf16, f16})
        and all(0 not in type.shape for type in types)
        and len(x.shape) > 2
        and node.attributes["batch_group_count"] == 1
        and weights.is_static
        and all(isinstance(size, int) for axis, size in enumerate(x.shape) if axis != batch_axis)
    )


def _as_tiled_conv(node: Node, unit: VectorUnit, x: Array, weights: Array) -> Array:
    conv = node.attributes
    x_layout, weight_layout, y_layout = conv["dimension_numbers"]
    x = x.transpose(_channels_last(x_layout))
    weights = weights.transpose(*weight_layout[2:], weight_layout[1], weight_layout[0])
    x, weights = (
        (pair_up(x, -1), pair_up(weights, -2)) if x.dtype == i16 else (x.astype(f32), weights)
    )
    axes = tuple(
        Axis(*map(int, (stride, *padding, *dilations)))
        for stride, padding, *dilations in zip(
            conv["window_strides"],
            conv["padding"],
            conv["lhs_dilation"],
            conv["rhs_dilation"],
            strict=True,
        )
    )
    *taps, inputs, features = weights.shape
    groups = int(conv["feature_group_count"])
    (result,) = node.types
    tile = choose_tile(
        unit,
        width=math.ceil(result.shape[y_layout[-1]] / axes[-1].period),
        taps=math.ceil(math.prod(taps) / math.prod(axis.input_dilation for axis in axes)),
        inputs=inputs,
        outputs=features // groups,
        groups=groups,
    )
    packed = pack_weights(weights, tile, groups).astype(x.dtype)
    y = tiled_conv(x, packed, axes=axes, groups=groups, features=features, tile=tile)
    return jnp.moveaxis(y, range(y.ndim), _channels_last(y_layout)).astype(result.dtype)


def _channels_last(layout: Sequence[int]) -> tuple[int, ...]:
    batch, channels, *spatial = layout
    return (batch, *spatial, channels)
