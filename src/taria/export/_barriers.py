"""Removing optimization barriers once they have kept ops from fusing."""

from iree.compiler import ir

from taria.export._mlir import walk


def has_barriers(module: ir.Module) -> bool:
    return any(each.name == "stablehlo.optimization_barrier" for each in walk(module.operation))


def drop_barriers(module: ir.Module) -> None:
    """Edit a module at `flow`, where dispatches are formed and no tensor has a buffer yet.

    A barrier gives its operand's buffer a second name, which IREE takes for a second buffer. It
    would then update either one in place, without a copy, while the other is still needed.
    """
    for barrier in [each for each in walk(module) if each.name == "util.optimization_barrier"]:
        for result, operand in zip(barrier.results, barrier.operands, strict=True):
            result.replace_all_uses_with(operand)
        barrier.erase()
