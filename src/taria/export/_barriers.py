"""Optimization barriers, once they have kept ops from fusing."""

from iree.compiler import ir
from iree.compiler.dialects import util

from taria.export._mlir import walk

_REASONS = ("optimization_barrier", "while", "if", "case")


def needs_barriers_moved(module: ir.Module) -> bool:
    """Of a module in StableHLO."""
    return any(each.name.removeprefix("stablehlo.") in _REASONS for each in walk(module))


def move_barriers(module: ir.Module) -> None:
    """Edit a module at `flow`, where dispatches are formed and no tensor has a buffer yet."""
    for function in module.body.operations:
        if function.operation.name == "util.func":
            _drop_barriers(function)
            if any(each.name.startswith("scf.") for each in walk(function)):
                _pin_sources(function)


def _drop_barriers(function: ir.OpView) -> None:
    """A barrier gives its operand's buffer a second name, which IREE takes for a second buffer.

    It would then update either one in place, without a copy, while the other is still needed.
    """
    for barrier in [each for each in walk(function) if each.name == "util.optimization_barrier"]:
        for result, operand in zip(barrier.results, barrier.operands, strict=True):
            result.replace_all_uses_with(operand)
        barrier.erase()


def _pin_sources(function: ir.OpView) -> None:
    """IREE repeats a dispatch that reads nothing beside each use, and fails if a loop lies between.

    These barriers are safe: in a function with loops or branches, only copies are updated in place.
    """
    for dispatch in [each for each in walk(function) if each.name == "flow.dispatch"]:
        if not any(isinstance(each.type, ir.RankedTensorType) for each in dispatch.operands):
            with dispatch.location, ir.InsertionPoint.after(dispatch):
                for result in dispatch.results:
                    barrier = util.OptimizationBarrierOp([result.type], [result])
                    result.replace_all_uses_except(barrier.results[0], barrier.operation)
