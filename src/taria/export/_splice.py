"""Swapping the composites in portable StableHLO for dispatches of a target's kernels."""

from collections.abc import Mapping
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import flow, tensor

from taria.dsl._lang import KernelChoice
from taria.export._executable import build_executable
from taria.export._instructions import index_constant
from taria.export._mlir import walk
from taria.runtime import TensorType
from taria.runtime._types import DTYPES
from taria.targets import GpuLimits, Target
from taria.trace import Op
from taria.trace._composite import RESULT_SIZES, SIZE_OPERANDS

_DEFAULT_BLOCK_SIZE = 128
_DTYPE_NAMES = {"i1": "bool", "complex<f32>": "c64", **{f"ui{n}": f"u{n}" for n in (8, 16, 32, 64)}}


def splice_kernels(
    module: ir.Module, kernels: Mapping[Op, KernelChoice], target: Target, block_size: int | None
) -> None:
    """Edit `module` in place. IREE inlines the body of any composite that is left."""
    choices = {op.name: choice for op, choice in kernels.items()}
    if isinstance(target.hardware, GpuLimits):
        block_size = block_size or min(_DEFAULT_BLOCK_SIZE, target.hardware.block_size)
    else:
        block_size = 1
    count = 0
    for function in list(module.body.operations):
        for composite in [each for each in walk(function) if each.name == "stablehlo.composite"]:
            choice = choices.get(composite.attributes["name"].value)
            if choice and _can_dispatch(composite, choice):
                name = f"taria_{choice.kernel.name}_{count}"
                count += 1
                with composite.location, ir.InsertionPoint(function):
                    _define(name, composite, choice, target, block_size)
                with composite.location, ir.InsertionPoint(composite):
                    _dispatch(name, composite)


def _attribute(composite: ir.Operation, name: str, default: Any) -> Any:
    return _python_value(composite.attributes[name]) if name in composite.attributes else default


def _python_value(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.DictAttr):
        return {item.name: _python_value(item.attr) for item in attribute}
    if isinstance(attribute, ir.ArrayAttr):
        return tuple(map(_python_value, attribute))
    return attribute.value


def _inputs(composite: ir.Operation) -> list[ir.Value]:
    return list(composite.operands)[_attribute(composite, SIZE_OPERANDS, 0) :]


def _tensor_type(value: ir.Value) -> TensorType:
    element = str(value.type.element_type)
    shape = tuple(size if size >= 0 else "?" for size in value.type.shape)
    return TensorType(DTYPES[_DTYPE_NAMES.get(element, element)], shape)


def _can_dispatch(composite: ir.Operation, choice: KernelChoice) -> bool:
    sizes_are_known = RESULT_SIZES in composite.attributes or all(
        result.type.has_static_shape for result in composite.results
    )
    return sizes_are_known and choice.accepts(*map(_tensor_type, _inputs(composite)))


def _define(
    name: str, composite: ir.Operation, choice: KernelChoice, target: Target, block_size: int
) -> None:
    inputs, results = _inputs(composite), list(composite.results)
    program = choice.kernel.trace(
        [_tensor_type(value) for value in inputs],
        [_tensor_type(value) for value in results],
        {**_attribute(composite, "composite_attributes", {}), **choice.parameters},
        block_size=block_size,
    )
    build_executable(name, program, [value.type for value in inputs + results], target)


def unknown_sizes(value: ir.Value) -> list[ir.Value]:
    axes = filter(value.type.is_dynamic_dim, range(value.type.rank))
    return [tensor.dim(value, index_constant(axis)) for axis in axes]


def _dispatch(name: str, composite: ir.Operation) -> None:
    inputs = _inputs(composite)
    input_sizes = [size for value in inputs for size in unknown_sizes(value)]
    result_sizes = [
        tensor.dim(inputs[operand], index_constant(axis))
        for operand, axis in _attribute(composite, RESULT_SIZES, ())
    ]
    sizes = input_sizes + result_sizes
    dispatch = flow.DispatchOp(
        [result.type for result in composite.results],
        sizes,
        ir.ArrayAttr.get([ir.SymbolRefAttr.get([name, name])]),
        inputs + sizes,
        input_sizes,
        result_sizes,
    )
    for old, new in zip(composite.results, dispatch.results, strict=True):
        old.replace_all_uses_with(new)
    composite.erase()
