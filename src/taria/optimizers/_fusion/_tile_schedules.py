"""The schedules of a GPU's "tiles" algorithm, and a model of their time on a large GPU."""

import itertools
import math
from collections.abc import Iterator, Mapping

from taria import lang as kl
from taria.kernels._chain import _tiling
from taria.kernels._chain._schedule import Schedule
from taria.kernels._chain._steps import CONTRACTIONS, Step, extent
from taria.kernels._chain._tiling import WARP, Format
from taria.optimizers._fusion._formats import formats, operand_types
from taria.optimizers._fusion._site import Site
from taria.targets import GpuLimits

# A CUDA module also runs on later GPUs, and some of those have no more for a block.
MAX_SHARED = 99 << 10
_WARPS = ((1, 1), (2, 1), (1, 2), (4, 1), (2, 2), (1, 4), (8, 1), (4, 2), (2, 4))
_WARP_ROWS, _WARP_COLUMNS = (16, 32, 48, 64), (8, 16, 32, 48, 64, 80)
_PIPELINES = ((8, 2), (16, 2), (16, 3), (16, 4), (32, 2), (32, 3), (32, 4))  # Words, and stages.
_MAX_SUMS = {True: 128, False: 64}  # In a thread, by whether tensor cores make them.

_CORES, _CORE_SHARED, _CORE_REGISTERS = 132, 227 << 10, 1 << 16
# Multiply-adds that a core does in a cycle.
_RATES = {"bf16": 1300, "f16": 1300, "i8": 2600, "i16": 600, "tf32": 600, "plain": 100}


def tile_schedules(site: Site, limits: GpuLimits) -> dict[Schedule, float]:
    """Each with its estimated cycles."""
    if not may_tile(site):
        return {}
    own, costs = formats(site), {}
    for schedule in _candidates(site, own, limits):
        memory = _tiling.shared_bytes(site.chain, schedule, own)
        if memory <= min(limits.shared_mem, MAX_SHARED):
            costs[schedule] = _cycles(site, own, schedule, memory)
    return costs


def may_tile(site: Site) -> bool:
    steps = site.chain.steps
    products = [step for step in steps if step.op in CONTRACTIONS]
    searches = any(step.op == "search" for step in steps)
    if not products or (searches and not site.target._has_tensor_cores):
        return False
    # All the matrices that vary must do so together, since a block has one number for them.
    spans = [step.detail.access.rows[-1][0] for step in products if _varies(step)]
    return all(span == site.chain.span for span in spans) and not (spans and site.convolution)


def leaves_to_matrix_cores(site: Site) -> bool:
    """IREE has AMD's, whose instructions Taria cannot execute and so does not emit."""
    products = (step for step in site.chain.steps if step.op in ("conv", "dense"))
    types = {type for step in products for type in operand_types(site, step)}
    return site.target.family == "rocm" and bool(types & {"bf16", "f16"})


def _varies(step: Step) -> bool:
    return step.op == "dense" and step.detail.varies


def _unit(site: Site, format: Format) -> str:
    has_cores = site.target._has_tensor_cores and (format.element != "f32" or format.tf32)
    return "plain" if not has_cores else "tf32" if format.tf32 else format.element


def _candidates(site: Site, own: Mapping[int, Format], limits: GpuLimits) -> Iterator[Schedule]:
    widest = max(site.chain.columns_tried(site.chain.steps[n]) for n in own)
    most_sums = _MAX_SUMS[all(_unit(site, each) != "plain" for each in own.values())]
    least_words = 16 if any(f.left_parts > 1 or f.element == "i16" for f in own.values()) else 8
    for (down, across), rows, columns in itertools.product(_WARPS, _WARP_ROWS, _WARP_COLUMNS):
        threads = down * across * WARP
        if (
            threads <= limits.block_size
            and site.target._block_size in (None, threads)
            and rows * columns <= most_sums * WARP
            and (columns == 8 or columns * across < 2 * widest)
        ):
            for words, stages in _PIPELINES:
                if words >= least_words:
                    yield Schedule(
                        algorithm="tiles",
                        rows=rows * down,
                        columns=columns * across,
                        tile=(down, across),
                        depth=words,
                        stages=stages,
                        block_size=threads,
                    )


def _cycles(site: Site, own: Mapping[int, Format], schedule: Schedule, memory: int) -> float:
    chain, (down, across) = site.usual_chain, schedule.tile
    rows, columns, warps = schedule.rows, schedule.columns, down * across
    phases = math.prod(axis.period for axis in site.convolution.axes) if site.convolution else 1
    span = kl.ceil_div(chain.span or site.rows, phases)
    apart = _tiling.panels_apart(chain, schedule)
    blocks = site.rows // (chain.span or site.rows) * phases * kl.ceil_div(span, rows) * apart
    sums = rows * columns / schedule.block_size
    registers = max(128, min(sums + 80, 256))
    room = min(
        _CORE_SHARED // (memory + 1024), _CORE_REGISTERS // (registers * schedule.block_size)
    )
    busy = waiting = 0.0
    for n, format in own.items():
        step, terms = chain.steps[n], format.terms(schedule)
        panels = kl.ceil_div(chain.columns_tried(step), columns) / apart
        slices = panels * kl.ceil_div(_depth(step), terms)
        work = rows * columns * terms * len(format.pairs) / _RATES[_unit(site, format)]
        loads = warps * (rows / down + columns / across) * schedule.depth / 32
        traffic = (rows + columns) * schedule.depth * 4 / 32
        busy += slices * (max(work, loads, traffic) + 0.2 * (work + loads + traffic) + 10 * warps)
        busy += panels * rows * columns / 8
        alone = work * max(1, 4 / warps) + 150
        waiting += slices * max(alone, 700 / (schedule.stages - 1)) + panels * (1500 + 30 * sums)
    each = kl.ceil_div(blocks, _CORES)
    together = max(1, min(room, each))
    return each * busy + 0.5 * each / together * waiting


def _depth(step: Step) -> int:
    """On average, over a transposed convolution's phases."""
    if step.op != "conv":
        return extent(step.detail.depth)
    taps = math.prod(axis.taps / axis.spacing for axis in step.detail.axes)
    return math.ceil(step.detail.inputs * taps)
