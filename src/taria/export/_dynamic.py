"""Ops on run-time sizes that IREE takes from its own dialects, but not from StableHLO."""

from collections.abc import Callable, Sequence

from iree.compiler import ir
from iree.compiler.dialects import arith, flow, linalg, tensor
from iree.compiler.passmanager import PassManager

from taria.export._arithmetic import index_constant
from taria.export._host_sizes import as_index, compute_sizes_on_host, elements
from taria.export._mlir import walk
from taria.export._tensors import plain_type, retyped, unknown_sizes

_ALSO_FIXED = ("stablehlo.dynamic_update_slice", "stablehlo.dot_general")
_CONTROL = ("stablehlo.while", "stablehlo.case", "stablehlo.if")
_DYNAMIC = ir.ShapedType.get_dynamic_size()


def lower_dynamic_ops(module: ir.Module) -> None:
    compute_sizes_on_host(module)
    for operation in walk(module):
        name = operation.name.removeprefix("stablehlo.")
        if name == "optimization_barrier":
            _keep_sizes(operation)
        elif (lower := _LOWERINGS.get(name)) and _has_unknown_sizes(operation):
            with operation.location, ir.InsertionPoint(operation):
                result = operation.result
                operands = [retyped(each, plain_type(each.type)) for each in operation.operands]
                lowered = lower(operation, plain_type(result.type), *operands)
                result.replace_all_uses_with(retyped(lowered, result.type))
            operation.erase()


def _has_unknown_sizes(operation: ir.OpView) -> bool:
    is_fixed = all(each.type.has_static_shape for each in (*operation.operands, *operation.results))
    return not is_fixed or operation.name not in _ALSO_FIXED


def _keep_sizes(barrier: ir.OpView) -> None:
    """IREE would not know the sizes of its results."""
    for operand, result in zip(barrier.operands, barrier.results, strict=True):
        if not result.type.has_static_shape:
            type, uses = plain_type(result.type), [(u.owner, u.operand_number) for u in result.uses]
            with barrier.location, ir.InsertionPoint.after(barrier):
                sizes = unknown_sizes(retyped(operand, type))
                tied = retyped(flow.tensor_tie_shape(retyped(result, type), sizes), result.type)
            for user, position in uses:
                user.operands[position] = tied


def _indices(vector: ir.Value) -> list[ir.Value]:
    return list(map(as_index, elements(vector)))


def _unknown(type: ir.RankedTensorType, sizes: Sequence[ir.Value]) -> list[ir.Value]:
    return [size for axis, size in enumerate(sizes) if type.is_dynamic_dim(axis)]


def _sizes_of(x: ir.Value) -> list[ir.Value]:
    return [tensor.dim(x, index_constant(axis)) for axis in range(x.type.rank)]


def _reshape(_: ir.OpView, type: ir.RankedTensorType, x: ir.Value, shape: ir.Value) -> ir.Value:
    return flow.tensor_reshape(type, x, unknown_sizes(x), _unknown(type, _indices(shape)))


def _broadcast(
    operation: ir.OpView, type: ir.RankedTensorType, x: ir.Value, shape: ir.Value
) -> ir.Value:
    """JAX spreads only an axis whose size is known to be 1."""
    axes = zip(operation.attributes["broadcast_dimensions"], x.type.shape, strict=True)
    read = [ir.AffineConstantExpr.get(0) if n == 1 else ir.AffineDimExpr.get(a) for a, n in axes]
    maps = [ir.AffineMap.get(type.rank, 0, read), ir.AffineMap.get_identity(type.rank)]
    empty = tensor.EmptyOp(_mixed(type, _indices(shape)), type.element_type)
    generic = linalg.GenericOp_([x], [empty.result], maps, ["parallel"] * type.rank)
    with ir.InsertionPoint(body := generic.region.blocks[0]):
        linalg.YieldOp(body.arguments[:1])
    return generic.result


def _mixed(type: ir.RankedTensorType, sizes: Sequence[ir.Value]) -> list[ir.Value | int]:
    return [size if n == _DYNAMIC else n for n, size in zip(type.shape, sizes, strict=True)]


def _slice(_: ir.OpView, type: ir.RankedTensorType, x: ir.Value, *bounds: ir.Value) -> ir.Value:
    starts, stops, steps = map(_indices, bounds)
    sizes = list(map(arith.ceildivsi, map(arith.subi, stops, starts), steps))
    open = [_DYNAMIC] * type.rank
    return tensor.extract_slice(
        type, x, starts, _unknown(type, sizes), steps, open, type.shape, open
    )


def _update(
    _: ir.OpView, type: ir.RankedTensorType, x: ir.Value, window: ir.Value, *starts: ir.Value
) -> ir.Value:
    corner = [
        arith.maxsi(arith.minsi(*_indices(start), arith.subi(size, own)), index_constant(0))
        for start, size, own in zip(starts, _sizes_of(x), _sizes_of(window), strict=True)
    ]
    sizes, open = unknown_sizes(window), [_DYNAMIC] * type.rank
    return tensor.insert_slice(
        window, x, corner, sizes, [], open, window.type.shape, [1] * type.rank
    )


def _multiply(_: ir.OpView, type: ir.RankedTensorType, left: ir.Value, right: ir.Value) -> ir.Value:
    """A pass has made each product one of batches of matrices."""
    sizes, element = [*_sizes_of(left)[:2], _sizes_of(right)[2]], type.element_type
    scalar = _zero(element)
    zero = tensor.extract(arith.constant(scalar.type, scalar), [])
    zeros = linalg.fill(zero, outs=[tensor.EmptyOp(_mixed(type, sizes), element)])
    return linalg.batch_matmul(left, right, outs=[zeros])


def _zero(element: ir.Type) -> ir.Attribute:
    kinds = {ir.ComplexType: "(0.0, 0.0)", ir.IntegerType: "0"}
    return ir.Attribute.parse(f"dense<{kinds.get(type(element), '0.0')}> : tensor<{element}>")


_LOWERINGS: dict[str, Callable[..., ir.Value]] = {
    "dynamic_reshape": _reshape,
    "dynamic_broadcast_in_dim": _broadcast,
    "real_dynamic_slice": _slice,
    "dynamic_update_slice": _update,
    "dot_general": _multiply,
}


def carries_unknown_sizes(module: ir.Module) -> bool:
    """Whether a loop or a branch of a module in StableHLO has such a result."""
    control = (each for each in walk(module) if each.name in _CONTROL)
    return any(not result.type.has_static_shape for each in control for result in each.results)


def unstructure_control_flow(module: ir.Module) -> None:
    """IREE loses the sizes and offsets of what `scf` ops carry. It keeps a block argument's."""
    PassManager.parse("builtin.module(util.func(convert-scf-to-cf))").run(module.operation)
