"""Making the one node that stands for a site: an op of its own, with a kernel and its tables."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from jax import Array

from taria.kernels._chain._registers import lanes_for
from taria.kernels._chain._rows import fused_rows
from taria.kernels._chain._schedule import Schedule
from taria.kernels._chain._screen import Screen, screen_tables
from taria.kernels._chain._steps import Step
from taria.kernels._conv._direct import tiled_conv
from taria.kernels._conv._forms import winograd_tables
from taria.kernels._conv._patches import patch_conv
from taria.kernels._conv._tiles import Tile
from taria.kernels._conv._winograd import forms_of, winograd_conv
from taria.kernels._packing import pack_panels, pack_weights, winograd_filters
from taria.lang import KernelChoice
from taria.optimizers._fusion._site import Site, stored
from taria.targets import GpuLimits
from taria.trace import Node, Op, Value, constant, evaluate
from taria.trace._rewrite import apply
from taria.trace._symbolic import names_in

_MAX_TENSORS = 24  # A CPU binds 32, with a convolution's tables, the result and the workspace.


def fused_node(site: Site, schedule: Schedule, inputs: Sequence[Value]) -> Node:
    """`inputs` stand for `site.inputs`. The op's body is the nodes that it replaces."""
    tensors, weights = list(inputs[: len(site.tensors)]), list(inputs[len(site.tensors) :])
    tables: dict[int, Screen | int] = {}
    for n, codebook in site.screenable.items() if schedule.screen else ():
        scale, arrays = screen_tables(codebook, schedule.vectors * schedule.lanes)
        tables[n] = Screen(len(tensors), scale, schedule.height, schedule.vectors)
        tensors += map(constant, arrays)
    for n in site.packable[: _MAX_TENSORS - len(tensors)]:
        tables[n] = len(tensors)
        tensors += _panels(site.chain.steps[n], tensors, schedule)
    function, packed = _kernel(site, schedule, weights)
    operands = (*tensors, *packed, *weights)
    original, own = site.graph(site.inputs), len(site.tensors)

    def body(*arrays: Array, chain: str, schedule: str) -> list[Array]:
        return evaluate(original, *arrays[:own], *arrays[len(operands) - len(weights) :])

    body.__name__ = function.__name__
    op = Op(body)
    op._kernel = KernelChoice(
        function,
        {"chain": site.chain, "schedule": schedule, "tables": tables},
        ignored=(len(operands) - 1,) if packed else (),
        usual_block_size=schedule.block_size,
        _sizes=names_in(site.chain),
    )
    attributes = {"chain": str(site.chain), "schedule": str(schedule)}  # For people to read.
    return Node(op, operands, (site.root.type,), attributes, site.root.node.source)


def _panels(step: Step, tensors: Sequence[Value], schedule: Schedule) -> list[Value]:
    tensor, access, depth = step.detail
    columns = schedule.vectors * lanes_for(step.width, schedule.lanes)
    pack = partial(
        pack_panels, start=access.start, depth=depth, width=access.columns, columns=columns
    )
    return apply(pack, [stored(tensors[tensor])], None)


def _kernel(site: Site, schedule: Schedule, weights: Sequence[Value]) -> tuple[Any, list[Value]]:
    """And what it reads in place of a convolution's weights."""
    if not (conv := site.convolution):
        return fused_rows, []
    if isinstance(site.target.hardware, GpuLimits):
        return patch_conv, []
    plain = stored(*weights)
    if schedule.algorithm == "winograd":
        sums, *tables = map(
            constant, winograd_tables(forms_of(conv, schedule.outputs), conv.is_paired)
        )
        transform = partial(winograd_filters, columns=schedule.vectors * schedule.lanes)
        return winograd_conv, [*apply(transform, [plain, sums], None), *tables]
    tile = Tile(*schedule.tile)
    runs = tile.packed_groups(conv.groups)
    pack = partial(pack_weights, runs=runs, outputs=tile.outputs, inputs=tile.inputs)
    return tiled_conv, apply(pack, [plain], None)
