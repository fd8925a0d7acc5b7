"""Tensors in IREE's copy of MLIR."""

from iree.compiler import ir
from iree.compiler.dialects import tensor

from taria.export._arithmetic import index_constant


def unknown_sizes(value: ir.Value) -> list[ir.Value]:
    axes = filter(value.type.is_dynamic_dim, range(value.type.rank))
    return [tensor.dim(value, index_constant(axis)) for axis in axes]


def plain_type(type: ir.RankedTensorType) -> ir.RankedTensorType:
    """Dispatches and globals take no unsigned tensor."""
    element = type.element_type
    if isinstance(element, ir.IntegerType):
        element = ir.IntegerType.get_signless(element.width)
    return ir.RankedTensorType.get(type.shape, element)


def retyped(value: ir.Value, type: ir.RankedTensorType) -> ir.Value:
    """The same bits as another type."""
    maker = value.owner
    if getattr(maker, "name", "") == "stablehlo.bitcast_convert" and maker.operands[0].type == type:
        return maker.operands[0]
    if value.type == type:
        return value
    return ir.Operation.create("stablehlo.bitcast_convert", [type], [value]).result
