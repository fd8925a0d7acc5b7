"""Ops that IREE takes at fixed sizes, but not at those that are unknown until run time."""

import itertools
import math
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from taria.dsl import i32
from taria.kernels._conv._plain import plain_conv
from taria.kernels._gather import plain_gather
from taria.trace import Node, replaces
from taria.trace._evaluate import rebind
from taria.trace._symbolic import at_most, names_in

_POOLS: dict[Any, Any] = {
    lax.reduce_window_sum_p: lax.add,
    lax.reduce_window_max_p: lax.max,
    lax.reduce_window_min_p: lax.min,
}


def has_unknown_sides(node: Node) -> bool:
    """Of a convolution: whether any size but the batch is known only at run time."""
    x, weights = (value.type for value in node.inputs)
    sides = [x.shape[axis] for axis in node.attributes["dimension_numbers"].lhs_spec[1:]]
    return bool(names_in([sides, weights.shape, node.attributes["padding"]]))


@replaces(lax.conv_general_dilated_p)
def convolve_plainly(node: Node, x: Array, weights: Array) -> Array | None:
    if node.types[0].is_static and not has_unknown_sides(node):
        return None
    return plain_conv(x, weights, **node.attributes)


@replaces(*_POOLS)
def pool_by_slices(node: Node, x: Array) -> Array | None:
    """One axis after another, with a slice for each place in the window."""
    if node.inputs[0].type.is_static:
        return None
    pool, combine = node.attributes, _POOLS[node.op]
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    low, high = (
        (-jnp.inf, jnp.inf) if is_float else (jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max)
    )
    neutral = jnp.array({lax.add: 0, lax.max: low, lax.min: high}[combine], x.dtype)
    for axis, outputs in enumerate(node.types[0].shape):
        taps, stride = pool["window_dimensions"][axis], pool["window_strides"][axis]
        dilation, holes = pool["window_dilation"][axis], pool["base_dilation"][axis] - 1
        if not isinstance(taps, int):
            return None
        # As much padding as lets each slice span a whole number of strides.
        before, reach = pool["padding"][axis][0], (taps - 1) * dilation + outputs * stride
        edges = [(0, 0, 0)] * x.ndim
        edges[axis] = before, reach - before - x.shape[axis] - (x.shape[axis] - 1) * holes, holes
        padded = lax.pad(x, neutral, edges)
        starts = range(0, taps * dilation, dilation)
        x = reduce(
            combine,
            (lax.slice_in_dim(padded, n, n + outputs * stride, stride, axis) for n in starts),
        )
    return x


@replaces(lax.dot_general_p)
def multiply_as_matrices(node: Node, left: Array, right: Array) -> Array | None:
    """IREE would reshape the operands itself, in a way that it then rejects."""
    if all(value.type.is_static for value in node.inputs):
        return None
    summed, batches = node.attributes["dimension_numbers"]

    def grouped(x: Array, side: int) -> Array:
        free = [axis for axis in range(x.ndim) if axis not in (*summed[side], *batches[side])]
        groups = [batches[side], *[free, summed[side]][:: -1 if side else 1]]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return x.transpose(*itertools.chain(*groups)).reshape(sizes)

    layout = ((2,), (1,)), ((0,), (0,))
    product = rebind(node, grouped(left, 0), grouped(right, 1), dimension_numbers=layout)
    return product.reshape(node.types[0].shape)


@replaces(lax.pad_p)
def crop_before_padding(node: Node, x: Array, value: Array) -> Array | None:
    """Pad by what is positive, then slice off what is negative."""
    edges = node.attributes["padding_config"]
    is_positive = all(at_most(0, side) for sides in edges for side in sides)
    if is_positive or (node.types[0].is_static and node.inputs[0].type.is_static):
        return None
    positive = [
        (jax.core.max_dim(low, 0), jax.core.max_dim(high, 0), gap) for low, high, gap in edges
    ]
    starts = [own[0] - wanted[0] for own, wanted in zip(positive, edges, strict=True)]
    stops = [start + size for start, size in zip(starts, node.types[0].shape, strict=True)]
    return lax.slice(lax.pad(x, value, positive), starts, stops)


@replaces(lax.rev_p)
def reverse_by_gathering(node: Node, x: Array) -> Array | None:
    if node.types[0].is_static:
        return None
    for axis in node.attributes["dimensions"]:
        last = jnp.asarray(x.shape[axis] - 1, i32)
        x = jnp.take(x, last - lax.iota(i32, x.shape[axis]), axis, mode="clip")
    return x


@replaces(lax.gather_p)
def gather_plainly(node: Node, table: Array, indices: Array) -> Array | None:
    if all(value.type.is_static for value in (*node.inputs, *node.results)):
        return None
    if jnp.iscomplexobj(table):
        parts = (plain_gather(x, indices, **node.attributes) for x in (table.real, table.imag))
        return lax.complex(*parts)
    return plain_gather(table, indices, **node.attributes)
