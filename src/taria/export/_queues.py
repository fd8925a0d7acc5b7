"""Keeping a Vulkan module's work on one queue."""

from iree.compiler import ir

from taria.export._mlir import walk

_ANY_QUEUE = "#hal.device.affinity<"


def use_one_queue(module: ir.Module) -> None:
    """Edit a module at `executable-targets`, so that its copies run where its kernels do.

    IREE gives copies a queue of their own, and each queue a thread. When both threads start
    waiting work at once, they can signal a semaphore out of order, which loses the device.
    """
    for operation in [module.operation, *walk(module.operation)]:
        for name in {"affinity", "stream.affinity.default"}.intersection(operation.attributes):
            if (text := str(operation.attributes[name])).startswith(_ANY_QUEUE):
                operation.attributes[name] = ir.Attribute.parse(f"{text[:-1]}, [0]>")
