"""Tensors that turn out empty at run time, as the padding of a size that needs none does."""

from functools import reduce

from iree.compiler import ir
from iree.compiler.dialects import arith, hal, scf

from taria.export._arithmetic import index_constant
from taria.export._mlir import walk

Binding = tuple[ir.Value, ...]  # A buffer, an offset and a length.


def skip_empty_launches(module: ir.Module) -> None:
    """Edit a module at `hal`. CUDA rejects an empty grid, and Vulkan an empty binding."""
    for operation in walk(module):
        if operation.name == "hal.command_buffer.dispatch":
            with operation.location, ir.InsertionPoint(operation):
                _guard(operation.opview)


def _guard(dispatch: hal.CommandBufferDispatchOp) -> None:
    """An empty binding is never read, so any other can stand in for it."""
    columns = dispatch.binding_buffers, dispatch.binding_offsets, dispatch.binding_lengths
    bindings = list(zip(*columns, strict=True))

    def either(first: Binding, second: Binding) -> Binding:
        if first[0].type != second[0].type:  # A buffer, and a slot in a table of buffers.
            return first
        is_there = _is_positive(first[2])
        return tuple(arith.select(is_there, *pair) for pair in zip(first, second, strict=True))

    substitute = reduce(either, bindings)
    first = len(dispatch.operands) - 3 * len(bindings)
    for n, binding in enumerate(bindings):
        for column, value in enumerate(either(binding, substitute)):
            dispatch.operands[first + column * len(bindings) + n] = value
    sizes = dispatch.workgroup_x, dispatch.workgroup_y, dispatch.workgroup_z, substitute[2]
    with ir.InsertionPoint(scf.IfOp(reduce(arith.andi, map(_is_positive, sizes))).then_block):
        dispatch.move_before(scf.YieldOp([]))


def _is_positive(size: ir.Value) -> ir.Value:
    return arith.cmpi(arith.CmpIPredicate.sgt, size, index_constant(0))
