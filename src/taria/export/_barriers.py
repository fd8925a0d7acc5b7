"""Optimization barriers, once they have kept ops from fusing."""

from iree.compiler import ir
from iree.compiler.dialects import util

from taria.export._arithmetic import index_constant
from taria.export._mlir import walk

# In StableHLO: barriers, and what may become work for the host.
_REASONS = (
    *("optimization_barrier", "while", "if", "case", "dynamic_slice", "dynamic_update_slice"),
    *("tensor.extract_slice", "tensor.insert_slice"),
)
_HOST_WORK = ("scf.for", "scf.while", "scf.if", "scf.index_switch", "flow.tensor.load")


def needs_barriers_moved(module: ir.Module) -> bool:
    """Of a module in StableHLO."""
    return any(each.name.removeprefix("stablehlo.") in _REASONS for each in walk(module))


def move_barriers(module: ir.Module) -> None:
    """Edit a module at `flow`, where dispatches are formed and no tensor has a buffer yet."""
    for function in module.body.operations:
        if function.operation.name == "util.func":
            _drop_barriers(function)
            _fence_host_work(function)


def _drop_barriers(function: ir.OpView) -> None:
    """A barrier gives its operand's buffer a second name, which IREE takes for a second buffer.

    It would then update either one in place, without a copy, while the other is still needed.
    """
    for barrier in [each for each in walk(function) if each.name == "util.optimization_barrier"]:
        for result, operand in zip(barrier.results, barrier.operands, strict=True):
            result.replace_all_uses_with(operand)
        barrier.erase()


def _fence_host_work(function: ir.OpView) -> None:
    """Keep device work in program order around each loop, branch and read by the host.

    IREE sorts that work into batches before and after, by what each dispatch reads. It can then
    put an update in place before an earlier read, or both sides of a loop in one batch. No batch
    spans a barrier. These hold only a number, so they give no buffer a second name.
    """
    for operation in [each for each in walk(function) if each.name in _HOST_WORK]:
        for place in (ir.InsertionPoint, ir.InsertionPoint.after):
            with operation.location, place(operation):
                number = index_constant(0)
                util.OptimizationBarrierOp([number.type], [number])
