"""Swapping the composites in portable StableHLO for dispatches of a target's kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, flow, tensor

from taria import lang as kl
from taria._sizes import evaluate_size
from taria.dsl._lang._program import Machine, Program, emit, recording
from taria.dsl._lang._values import whole
from taria.errors import TargetError
from taria.export._arithmetic import index_constant
from taria.export._executable import build_executable
from taria.export._instructions import Lowering
from taria.export._mlir import walk
from taria.runtime import TensorType
from taria.runtime._types import DTYPES
from taria.targets import GpuLimits, Target
from taria.trace._composite import HAS_OWN_BODY, OPERAND_SIZES, RESULT_SIZES, SIZE_OPERANDS
from taria.trace._source import definition_line

_DEFAULT_BLOCK_SIZE = 128
_DTYPE_NAMES = {"i1": "bool", "complex<f32>": "c64", **{f"ui{n}": f"u{n}" for n in (8, 16, 32, 64)}}


def splice_kernels(
    module: ir.Module,
    kernels: Mapping[str, kl.KernelChoice],
    target: Target,
    block_size: int | None,
) -> None:
    """Edit `module` in place. IREE inlines the body of any composite that is left."""
    count = 0
    for function in list(module.body.operations):
        for composite in [each for each in walk(function) if each.name == "stablehlo.composite"]:
            choice = kernels.get(composite.attributes["name"].value)
            if not choice or HAS_OWN_BODY in composite.attributes:
                continue
            inputs = list(composite.operands)[_attribute(composite, SIZE_OPERANDS, 0) :]
            types = [_tensor_type(value) for value in (*inputs, *composite.results)]
            name = f"taria_{_in_ascii(choice.function.__name__)}_{count}"
            count += 1
            constants = _attribute(composite, "composite_attributes", {})
            machine = _machine(choice, target, block_size)
            program = choice.trace(types[: len(inputs)], types[len(inputs) :], constants, machine)
            zeroed = range(len(composite.results)) if choice.zeroed is None else choice.zeroed
            with composite.location, ir.InsertionPoint(function):
                build_executable(name, program, types, zeroed, target)
            with composite.location, ir.InsertionPoint(composite):
                _dispatch(name, composite, inputs, zeroed)


def _in_ascii(name: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in name).strip("_")


def _machine(choice: kl.KernelChoice, target: Target, block_size: int | None) -> Machine:
    accesses: Any = "guarded" if choice.guarded else "trusted"
    if not isinstance(limits := target.hardware, GpuLimits):
        return Machine(block_size=choice.block_size or 1, accesses=accesses)
    if choice.block_size and block_size not in (None, choice.block_size):
        raise TargetError(
            f"kernel {choice.function.__name__} has blocks of {choice.block_size} threads, "
            f"but the function that calls it has block_size {block_size}",
            where=definition_line(choice.function),
        )
    size = choice.block_size or block_size or min(_DEFAULT_BLOCK_SIZE, limits.block_size)
    subgroup = limits.subgroup_size if size % limits.subgroup_size == 0 else 1
    return Machine(block_size=size, subgroup_size=subgroup, has_threads=True, accesses=accesses)


def _attribute(composite: ir.Operation, name: str, default: Any) -> Any:
    return _python_value(composite.attributes[name]) if name in composite.attributes else default


def _python_value(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.DictAttr):
        return {item.name: _python_value(item.attr) for item in attribute}
    if isinstance(attribute, ir.ArrayAttr):
        return tuple(map(_python_value, attribute))
    return attribute.value


def _tensor_type(value: ir.Value) -> TensorType:
    element = str(value.type.element_type)
    shape = tuple(size if size >= 0 else "?" for size in value.type.shape)
    return TensorType(DTYPES[_DTYPE_NAMES.get(element, element)], shape)


def unknown_sizes(value: ir.Value) -> list[ir.Value]:
    axes = filter(value.type.is_dynamic_dim, range(value.type.rank))
    return [tensor.dim(value, index_constant(axis)) for axis in axes]


def _result_sizes(composite: ir.Operation, input_sizes: Sequence[ir.Value]) -> list[ir.Value]:
    """Compute on the host each size of a result that is unknown at compile time."""
    with recording(Program(0, Machine())):
        known = {
            name: kl.Value(emit("size", type=kl.index, attribute=position))
            for position, name in enumerate(_attribute(composite, OPERAND_SIZES, ()))
        }
        wanted = [
            kl.full(kl.index, evaluate_size(size, known, kl.minimum, kl.maximum))
            for size in _attribute(composite, RESULT_SIZES, ())
        ]
    lowering = Lowering(lambda size: input_sizes[size.attribute], on_gpu=False)
    return [lowering.expression(whole(size)) for size in wanted]


def _plain_type(type: ir.RankedTensorType) -> ir.RankedTensorType:
    """A dispatch takes no unsigned tensor."""
    element = type.element_type
    if isinstance(element, ir.IntegerType):
        element = ir.IntegerType.get_signless(element.width)
    return ir.RankedTensorType.get(type.shape, element)


def _retyped(value: ir.Value, type: ir.RankedTensorType) -> ir.Value:
    if value.type == type:
        return value
    return ir.Operation.create("stablehlo.bitcast_convert", [type], [value]).result


def _zeros(type: ir.RankedTensorType, sizes: Sequence[ir.Value]) -> ir.Value:
    is_integer = isinstance(type.element_type, ir.IntegerType)
    return flow.tensor_splat(
        type, arith.constant(type.element_type, 0 if is_integer else 0.0), sizes
    )


def _dispatch(
    name: str, composite: ir.Operation, inputs: Sequence[ir.Value], zeroed: Sequence[int]
) -> None:
    inputs = [_retyped(value, _plain_type(value.type)) for value in inputs]
    input_sizes = [size for value in inputs for size in unknown_sizes(value)]
    result_sizes = _result_sizes(composite, input_sizes)
    results, remaining = [_plain_type(each.type) for each in composite.results], iter(result_sizes)
    own_sizes = [[next(remaining) for size in type.shape if size < 0] for type in results]
    ties = [len(inputs) + zeroed.index(n) if n in zeroed else -1 for n in range(len(results))]
    dispatch = flow.DispatchOp(
        results,
        input_sizes + result_sizes,
        ir.ArrayAttr.get([ir.SymbolRefAttr.get([name, name])]),
        [*inputs, *(_zeros(results[n], own_sizes[n]) for n in zeroed), *input_sizes, *result_sizes],
        input_sizes + [size for n in zeroed for size in own_sizes[n]],
        result_sizes,
        tied_operands=ir.ArrayAttr.get([ir.IntegerAttr.get(ir.IndexType.get(), n) for n in ties]),
    )
    for old, new in zip(composite.results, dispatch.results, strict=True):
        old.replace_all_uses_with(_retyped(new, old.type))
    composite.erase()
