"""The kernel of a chain that starts with no convolution."""

from collections.abc import Mapping

from taria import lang as kl
from taria.kernels._chain._cpu import CpuBlock
from taria.kernels._chain._gpu import GpuBlock
from taria.kernels._chain._schedule import Schedule
from taria.kernels._chain._screen import Screen
from taria.kernels._chain._split import SplitBlock
from taria.kernels._chain._steps import Chain


def fused_rows(
    *tensors: kl.Ref, chain: Chain, schedule: Schedule, screens: Mapping[int, Screen]
) -> None:
    total = tensors[-1].size // chain.result.width
    span = total if chain.span is None else chain.span
    groups = 1 if chain.span is None else total // kl.maximum(span, 1)
    group, part = kl.programs(groups, kl.ceil_div(span, schedule.rows))
    first, count = (
        group * span + part * schedule.rows,
        kl.minimum(span - part * schedule.rows, schedule.rows),
    )
    if kl.on_gpu():
        block = gpu_block(schedule)(chain, tensors, schedule)
        block.run(count, lambda slot: (first + kl.minimum(slot, count - 1), slot < count))
    else:
        CpuBlock(chain, tensors, schedule, screens).run(count, lambda slot: (first + slot, True))


def gpu_block(schedule: Schedule) -> type[GpuBlock]:
    return SplitBlock if schedule.algorithm == "split" else GpuBlock
