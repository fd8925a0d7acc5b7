"""Weights in the forms that the CPU's kernels read. A module makes these when it loads."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from taria import lang as kl
from taria.dsl import f32, i32
from taria.trace import Op, op


def _with_kernel(kernel: Callable[..., None]) -> Callable[[Callable[..., Array]], Op]:
    def make(body: Callable[..., Array]) -> Op:
        made = op(body)
        made._kernel = kl.KernelChoice(kernel, _at_load=True)
        return made

    return make


def _pack(weights: kl.Ref, packed: kl.Ref, *, runs: int, outputs: int, inputs: int) -> None:
    *taps, depth, features = weights.shape
    _, blocks, *_, steps, _, _ = packed.shape
    weights, length = weights.reshape(math.prod(taps), depth, features), features // runs
    packed = packed.reshape(runs, blocks, math.prod(taps), steps, outputs, inputs)
    run, block, tap = kl.programs(*packed.shape[:3])
    for step in kl.loop(0, steps):
        for column in kl.loop(0, outputs):
            own = block * outputs + column
            feature = run * length + kl.minimum(own, length - 1)
            for lane in kl.loop(0, inputs):
                term = step * inputs + lane
                if packed.type.is_float:
                    value = weights[tap, term, feature]
                else:
                    low, high = (
                        kl.cast(kl.i32, weights[tap, 2 * term + n, feature]) for n in (0, 1)
                    )
                    value = (low & 0xFFFF) | (high << 16)
                packed[run, block, tap, step, column, lane] = kl.select(own < length, value, 0)


@_with_kernel(_pack)
def pack_weights(weights: Array, *, runs: int, outputs: int, inputs: int) -> Array:
    """[*taps, depth, features] to [run, block, *taps, step, outputs, inputs].

    Floats become f32. Each two integers along the depth become one i32, the first in its low half.
    """
    if jnp.issubdtype(weights.dtype, jnp.floating):
        weights = weights.astype(f32)
    else:
        low, high = (weights[..., n::2, :].astype(i32) for n in (0, 1))
        weights = (low & 0xFFFF) | (high << 16)
    *taps, depth, _ = weights.shape
    split = _padded(weights.reshape(*taps, depth, runs, -1), outputs)
    split = split.reshape(*taps, depth // inputs, inputs, runs, -1, outputs)
    return jnp.einsum("...sigbo->gb...soi", split)


def _transform(weights: kl.Ref, sums: kl.Ref, filters: kl.Ref, *, columns: int) -> None:
    (products, panels, depth, _), features = filters.shape, weights.shape[-1]
    weights = weights.reshape(sums.shape[1], depth, features)
    (term,) = kl.programs(depth)
    for panel in kl.loop(0, panels):
        first = panel * columns
        count = features - first if features % columns else None
        for product in kl.loop(0, products):
            total = kl.Variable(kl.full(kl.f32 * columns, 0))
            for tap in kl.loop(0, sums.shape[1]):
                taps = weights.load(tap, term, first, lanes=columns, count=count)
                total.value = kl.fma(taps, sums[product, tap], total.value)
            filters.store(product, panel, term, 0, value=total.value)


@_with_kernel(_transform)
def winograd_filters(weights: Array, sums: Array, *, columns: int) -> Array:
    """From [*taps, depth, features] and the first of `winograd_tables`, the filters as
    [product, panel, depth, column].
    """
    depth = weights.shape[-2]
    panels = _padded(weights.astype(f32), columns).reshape(sums.shape[1], depth, -1, columns)
    return jnp.einsum("pt,tdnc->pndc", sums, panels, precision="highest")


def _padded(x: Array, grain: int) -> Array:
    return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % grain)])
