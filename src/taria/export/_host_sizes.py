"""Computing run-time sizes on the host.

JAX computes them with ops on tiny tensors. IREE would launch those on the device, and wait for
each result before it could allocate. Here they become scalar arithmetic.
"""

import math
from collections.abc import Callable
from functools import partial

from iree.compiler import ir
from iree.compiler.dialects import arith, tensor

from taria.export._arithmetic import index_constant
from taria.export._mlir import walk
from taria.export._tensors import plain_type, retyped

_MAX_ELEMENTS = 16


def _sign(x: ir.Value) -> ir.Value:
    return arith.minsi(arith.maxsi(x, arith.constant(x.type, -1)), arith.constant(x.type, 1))


_ELEMENTWISE: dict[str, Callable[..., ir.Value]] = {
    "add": arith.addi,
    "subtract": arith.subi,
    "multiply": arith.muli,
    "divide": arith.divsi,
    "remainder": arith.remsi,
    "maximum": arith.maxsi,
    "minimum": arith.minsi,
    "and": arith.andi,
    "or": arith.ori,
    "select": arith.select,
    "negate": lambda x: arith.subi(arith.constant(x.type, 0), x),
    "sign": _sign,
    "clamp": lambda low, x, high: arith.minsi(arith.maxsi(x, low), high),
}
_OTHERS = ("reshape", "concatenate", "broadcast_in_dim", "convert", "compare")


def compute_sizes_on_host(module: ir.Module) -> None:
    """Sizes start at the shapes of inputs, and JAX hands them to each function as arguments."""
    sizes = {
        argument
        for function in module.body.operations
        if "arg_attrs" in function.attributes
        for argument, facts in zip(
            function.arguments, function.attributes["arg_attrs"], strict=True
        )
        if "jax.global_constant" in facts
    }
    for operation in walk(module):
        name = operation.name.removeprefix("stablehlo.")
        operands = list(operation.operands)
        is_derived = any(each in sizes for each in operands) and all(
            each in sizes or _is_small_constant(each) for each in operands
        )
        if name == "get_dimension_size" or (is_derived and _is_arithmetic(operation.name)):
            with operation.location, ir.InsertionPoint(operation):
                if _is_boolean(operation.result):  # IREE cannot build one from scalars.
                    sizes.add(operation.result)
                elif _is_small(type := operation.result.type) and (scalars := _scalars(operation)):
                    sizes.add(computed := tensor.from_elements(type, scalars))
                    operation.result.replace_all_uses_with(computed)
                    operation.erase()


def elements(vector: ir.Value) -> list[ir.Value]:
    """The scalars of a tensor of at most one axis."""
    maker = getattr(vector.owner, "name", "")
    if maker == "tensor.from_elements":
        return list(vector.owner.operands)
    if maker == "stablehlo.constant":
        numbers = ir.DenseIntElementsAttr(vector.owner.attributes["value"])
        return [arith.constant(vector.type.element_type, int(each)) for each in numbers]
    # Rather than build a vector on the device, read the few scalars that it is made of.
    is_open = (
        (vector.type.rank or _is_boolean(vector))
        and _is_arithmetic(maker)
        and all(_is_small(each.type) for each in vector.owner.operands)
    )
    if is_open and (scalars := _scalars(vector.owner)):
        return scalars
    places = [[index_constant(n)] for n in range(*vector.type.shape)] if vector.type.rank else [[]]
    return [tensor.extract(vector, place) for place in places]


def as_index(scalar: ir.Value) -> ir.Value:
    return arith.index_cast(ir.IndexType.get(), scalar)


def _scalars(operation: ir.Operation) -> list[ir.Value] | None:
    name, type = operation.name.removeprefix("stablehlo."), operation.result.type
    if name == "get_dimension_size":
        axis = index_constant(operation.attributes["dimension"].value)
        (x,) = operation.operands
        size = tensor.dim(retyped(x, plain_type(x.type)), axis)
        return [arith.index_cast(type.element_type, size)]
    operands = [elements(each) for each in operation.operands]
    if name in ("reshape", "concatenate"):
        return [scalar for each in operands for scalar in each]
    if name == "broadcast_in_dim":
        return operands[0] * (math.prod(type.shape) // len(operands[0]))
    function = _ELEMENTWISE.get(name)
    if name == "convert" and operands[0][0].type.width > 1 < type.element_type.width:
        function = lambda x: arith.index_cast(type.element_type, as_index(x))  # noqa: E731
    elif name == "compare":
        relation = str(operation.attributes["comparison_direction"]).split()[-1][:2].lower()
        predicate = arith.CmpIPredicate[relation if relation in ("eq", "ne") else f"s{relation}"]
        function = partial(arith.cmpi, predicate)
    count = math.prod(type.shape)  # A scalar may stand for a vector.
    return function and list(map(function, *(each * (count // len(each)) for each in operands)))


def _is_arithmetic(name: str) -> bool:
    return name.removeprefix("stablehlo.") in (*_ELEMENTWISE, *_OTHERS)


def _is_boolean(value: ir.Value) -> bool:
    return str(value.type.element_type) == "i1" and _is_small(value.type)


def _is_small(type: ir.RankedTensorType) -> bool:
    is_integer = str(type.element_type) in ("i1", "i32", "i64")
    return is_integer and type.rank < 2 and 0 < math.prod(type.shape) <= _MAX_ELEMENTS


def _is_small_constant(value: ir.Value) -> bool:
    return getattr(value.owner, "name", "") == "stablehlo.constant" and _is_small(value.type)
