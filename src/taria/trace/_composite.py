"""Lowering an op to `stablehlo.composite`. `lax.composite` fails on symbolic shapes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from taria.runtime import TensorType
from taria.trace._capture import record
from taria.trace._graph import BODY
from taria.trace._op import Op

# How many leading operands are symbolic sizes, which JAX passes to every function.
SIZE_OPERANDS = "taria.size_operands"
# For each unknown size among the results, the (operand, axis) that has the same size.
# Absent if some size has no such twin.
RESULT_SIZES = "taria.result_sizes"


def bind_composite(op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Sequence[Any]:
    own = {name: value for name, value in attributes.items() if name != BODY}
    body = attributes.get(BODY) or record(
        partial(op.decomposition, **own), *map(TensorType.of, arrays)
    )
    return _composite.bind(*arrays, name=op.name, attributes=tuple(own.items()), body=body)


def _lower(
    ctx: mlir.LoweringRuleContext, *operands: Any, name: str, attributes: Any, body: Any
) -> Any:
    # Let JAX outline the body, then turn its call into the composite.
    call = mlir.core_call_lowering(ctx, *operands, name=name, call_jaxpr=body)[0].owner
    composite = stablehlo.CompositeOp(
        [result.type for result in call.results],
        list(call.operands),
        name=ir.StringAttr.get(name),
        decomposition=call.attributes["callee"],
        composite_attributes=ir.DictAttr.get({key: _attribute(item) for key, item in attributes}),
    )
    if size_operands := len(call.operands) - len(operands):
        composite.attributes[SIZE_OPERANDS] = _attribute(size_operands)
    twins = {
        size: (operand, axis)
        for operand, aval in enumerate(ctx.avals_in)
        for axis, size in enumerate(aval.shape)  # type: ignore[attr-defined]
    }
    unknown = [s for aval in ctx.avals_out for s in aval.shape if not isinstance(s, int)]
    if unknown and all(size in twins for size in unknown):
        composite.attributes[RESULT_SIZES] = _attribute(tuple(twins[size] for size in unknown))
    call.erase()
    return composite.results


def _attribute(value: Any) -> Any:
    if isinstance(value, tuple):
        return ir.ArrayAttr.get([_attribute(item) for item in value])
    if isinstance(value, float):
        return ir.FloatAttr.get_f64(value)
    return mlir.ir_attribute(value)


_composite = Primitive("taria.composite")
_composite.multiple_results = True
_composite.def_abstract_eval(lambda *avals, body, **_: body.out_avals)
mlir.register_lowering(_composite, _lower)
