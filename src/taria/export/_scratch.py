"""Where IREE's queue-ordered allocations do harm, making plain ones instead."""

from iree.compiler import ir
from iree.compiler.dialects import arith, stream

from taria.export._arithmetic import index_constant
from taria.export._mlir import walk

_LARGE = 1 << 20


def reuse_scratch_memory(module: ir.Module) -> None:
    """Keep a CPU module's scratch memory and results for later calls, except in loops and branches.

    IREE's threaded CPU device takes each large queue-ordered allocation fresh from the system, so
    a call pays a page fault for every 4 KiB of its intermediates: a fifth of a convolutional
    model's time. A plain one goes through the device's allocator, which the runtime caches.
    """
    for function in module.body.operations:
        if function.operation.name == "util.func":
            for operation in list(function.regions[0].blocks[0]):
                if isinstance(operation, stream.ResourceAllocaOp):
                    _allocate_for_reuse(operation)


def allocate_outside_queue(module: ir.Module) -> None:
    """On Vulkan, IREE's queued allocations race with independent work, and lose the device."""
    for operation in [each for each in walk(module.operation) if "dealloca" in each.name]:
        erase_keeping_order(operation.opview)
    for operation in [
        each for each in walk(module.operation) if each.name.endswith("resource.alloca")
    ]:
        _allocate_directly(operation.opview)


def free_by_reference_in_branches(module: ir.Module) -> None:
    """Where host code branches, leave it to reference counts to free what outlives one launch.

    IREE frees a loop's results after their last use. But after no round they are its operands,
    which lie in one allocation with tensors that are still needed.
    """
    for function in module.body.operations:
        if function.operation.name == "util.func" and len(function.regions[0].blocks) > 1:
            for operation in walk(function):
                if "dealloca" in operation.name and "prefer_origin" in operation.attributes:
                    erase_keeping_order(operation.opview)


def _allocate_for_reuse(alloca: stream.ResourceAllocaOp) -> None:
    size = alloca.storage_size
    if getattr(size.owner, "name", None) != "arith.constant":
        # The cache reuses only equal sizes, so round up to a power of two. What is spare is never
        # touched, and so takes no memory.
        with alloca.location, ir.InsertionPoint(alloca):
            below = arith.subi(arith.maxui(size, index_constant(1)), index_constant(1))
            for bit in range(6):
                below = arith.ori(below, arith.shrui(below, index_constant(1 << bit)))
            alloca.operands[0] = arith.addi(below, index_constant(1))
        _allocate_directly(alloca)
    elif size.owner.attributes["value"].value >= _LARGE:
        _allocate_directly(alloca)


def _allocate_directly(alloca: stream.ResourceAllocaOp) -> None:
    queued = alloca.results[0]
    for use in list(queued.uses):
        if isinstance(use.owner, stream.ResourceDeallocaOp):
            erase_keeping_order(use.owner)
    with alloca.location, ir.InsertionPoint(alloca):
        direct = stream.ResourceAllocOp(
            queued.type, alloca.storage_size, uninitialized=True, affinity=alloca.affinity
        )
    queued.replace_all_uses_with(direct.result)
    erase_keeping_order(alloca)


def erase_keeping_order(operation: ir.OpView) -> None:
    """Whoever waited for this operation now waits for what it waited for."""
    done = operation.result_timepoint
    with operation.location, ir.InsertionPoint(operation):
        done.replace_all_uses_with(operation.await_timepoint or stream.timepoint_immediate())
    operation.erase()
