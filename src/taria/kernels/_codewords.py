"""Nearest-codeword search, for every target. No distance ever leaves the registers.

Each lane owns one vector and keeps its best codeword so far, so nothing is reduced across lanes
or threads. A GPU thread has one lane; a CPU thread has as many as its registers.
"""

import math
from collections.abc import Callable

from taria import lang as kl
from taria.runtime import TensorType
from taria.runtime._types import DTYPES

# Distances in flight: enough to hide the latency of an FMA, few enough for 16 registers.
_CODES_AT_ONCE = 8
# The transposed vectors live on the stack, which IREE limits to 32 KiB.
_SCRATCH_FLOATS = 4096


def accepts(vectors: TensorType, codebook: TensorType) -> bool:
    is_f32 = vectors.dtype == codebook.dtype == DTYPES["f32"]
    return is_f32 and codebook.is_static and 0 not in vectors.shape


def nearest_codeword(vectors: kl.Ref, codebook: kl.Ref, codes: kl.Ref, *, lanes: int) -> None:
    size, depth = codebook.shape
    while lanes > 1 and lanes * depth > _SCRATCH_FLOATS:
        lanes //= 2
    rows = codes.size
    thread, block_size = kl.thread_id()
    (block,) = kl.programs(kl.ceil_div(rows, block_size * lanes))
    first_row = (block * block_size + thread) * lanes

    with kl.when(first_row < rows):
        component = _components(vectors.reshape(rows, depth), first_row, lanes)
        best_distance = kl.Variable(kl.full(kl.f32 * lanes, math.inf))
        best_code = kl.Variable(kl.full(kl.i32 * lanes, 0))

        def consider(first_code: kl.Operand, count: int) -> None:
            sums = [kl.Variable(kl.full(kl.f32 * lanes, 0.0)) for _ in range(count)]
            for d in kl.loop(0, depth, unroll=4):
                x = component(d)
                for offset, total in enumerate(sums):
                    difference = x - codebook[first_code + offset, d]
                    total.value = kl.fma(difference, difference, total.value)
            for offset, total in enumerate(sums):
                # argmin picks the first NaN, so rank it below every true distance.
                distance = kl.select(kl.is_nan(total.value), -1.0, total.value)
                closer = distance < best_distance.value
                code = kl.cast(kl.i32, first_code + offset)
                best_distance.value = kl.select(closer, distance, best_distance.value)
                best_code.value = kl.select(closer, code, best_code.value)

        left_over = size % _CODES_AT_ONCE
        for first_code in kl.loop(0, size - left_over, _CODES_AT_ONCE):
            consider(first_code, _CODES_AT_ONCE)
        if left_over:
            consider(size - left_over, left_over)
        codes.reshape(rows).store(first_row, value=best_code.value, count=rows - first_row)


def _components(vectors: kl.Ref, first_row: kl.Value, lanes: int) -> Callable[[kl.Value], kl.Value]:
    """A reader of one component of `lanes` consecutive vectors."""
    if lanes == 1:
        return lambda d: vectors[first_row, d]
    rows, depth = vectors.shape
    transposed = kl.scratch(kl.f32, depth, lanes)
    for lane in kl.loop(0, lanes):
        row = kl.minimum(first_row + lane, rows - 1)
        for d in kl.loop(0, depth):
            transposed[d, lane] = vectors[row, d]
    return lambda d: transposed.load(d, 0, lanes=lanes)
