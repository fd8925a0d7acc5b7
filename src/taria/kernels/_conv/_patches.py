"""Convolution for GPUs: a matrix product whose left side is gathered from the image as it goes.

A block's pixels are all of one phase. So they meet the same taps, and no hole of a transposed
convolution is multiplied.
"""

import math
from typing import Any

from taria import lang as kl
from taria.kernels._chain._cpu import Tables
from taria.kernels._chain._gpu import GpuBlock, Operands
from taria.kernels._chain._schedule import Schedule
from taria.kernels._chain._steps import Chain, digits
from taria.kernels._conv._geometry import convolution_of
from taria.lang import Value


def patch_conv(*tensors: kl.Ref, chain: Chain, schedule: Schedule, tables: Tables) -> None:
    conv = convolution_of(chain)
    assert conv is not None
    x, weights, axes = tensors[conv.x], tensors[-2], conv.axes
    sides = [kl.ceil_div(axis.outputs, axis.period) for axis in axes]
    total = x.shape[0] * math.prod(sides)
    part, *phases = kl.programs(kl.ceil_div(total, schedule.rows), *(axis.period for axis in axes))
    firsts = [axis.first_tap(phase) for axis, phase in zip(axes, phases, strict=True)]
    counts = [kl.ceil_div(a.taps - first, a.spacing) for a, first in zip(axes, firsts, strict=True)]

    def output(slot: Value) -> tuple[Value, list[Value]]:
        image, *point = digits(kl.minimum(part * schedule.rows + slot, total - 1), [None, *sides])
        return image, [
            n * a.period + phase for n, a, phase in zip(point, axes, phases, strict=True)
        ]

    def taps(start: Value, term: Value) -> tuple[list[Value], Value]:
        """Where a slice lies within one tap, the divisions are done once for all of it."""
        if conv.inputs % schedule.depth:
            start = term
        *numbers, channel = digits(start, [*counts, conv.inputs])
        own = [
            first + n * axis.spacing for first, n, axis in zip(firsts, numbers, axes, strict=True)
        ]
        return own, channel + (term - start)

    def left(start: Value, term: Value, slot: Value) -> Value:
        (image, point), (own, channel) = output(slot), taps(start, term)
        met = (
            a.position(n, t) // a.input_dilation for a, n, t in zip(axes, point, own, strict=True)
        )
        return x.tile(image, *met, channel)[(0,) * len(x.shape)]

    def right(start: Value, term: Value, column: Value) -> Value:
        own, channel = taps(start, term)
        return weights.load(*own, channel, column)

    def locate(slot: Value) -> tuple[Value, Value | bool]:
        image, point = output(slot)
        is_real: Any = part * schedule.rows + slot < total
        for axis, coordinate in zip(axes, point, strict=True):
            is_real &= coordinate < axis.outputs
        inside = [kl.minimum(n, axis.outputs - 1) for n, axis in zip(point, axes, strict=True)]
        return conv.pixel(image, inside), is_real

    block = GpuBlock(chain, tensors, schedule)
    block.convolution = Operands(math.prod(counts) * conv.inputs, left, right)
    block.run(schedule.rows, locate)
