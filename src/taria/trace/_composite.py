"""Lowering an op to `stablehlo.composite`. `lax.composite` fails on symbolic shapes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from jax.export import is_symbolic_dim
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from taria.runtime import TensorType
from taria.trace._capture import record
from taria.trace._graph import BODY, Graph
from taria.trace._op import Op

# The names of the symbolic sizes that lead its operands. JAX passes these to every function.
SIZE_NAMES = "taria.size_names"
# Marks a use of an op that its kernel cannot serve.
HAS_OWN_BODY = "taria.has_own_body"
# Each unknown size among the results, as JAX prints it.
RESULT_SIZES = "taria.result_sizes"


def bind_composite(
    op: Op, name: str, arrays: Sequence[Any], attributes: dict[str, Any]
) -> Sequence[Any]:
    own = {key: value for key, value in attributes.items() if key != BODY}
    body = attributes.get(BODY) or record(partial(op._outline, **own), *map(TensorType.of, arrays))
    return _composite.bind(
        *arrays, name=name, attributes=tuple(own.items()), body=body, is_own=BODY in attributes
    )


def composite_names(graphs: Iterable[Graph]) -> dict[Op, str]:
    """Each op's name, with a number if another op has it too, as those from one factory do."""
    ops = dict.fromkeys(n.op for graph in graphs for n in graph.walk() if isinstance(n.op, Op))
    names, seen = {}, Counter[str]()
    for op in ops:
        names[op] = f"{op.name}.{seen[op.name]}" if seen[op.name] else op.name
        seen[op.name] += 1
    return names


def _unknown_sizes(tensors: Iterable[Any]) -> tuple[str, ...]:
    return tuple(str(s) for tensor in tensors for s in tensor.shape if not isinstance(s, int))


def _lower(
    ctx: mlir.LoweringRuleContext,
    *operands: Any,
    name: str,
    attributes: Any,
    body: Any,
    is_own: bool,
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
    if len(call.operands) > len(operands):
        names = ctx.module_context.shape_poly_state.dim_vars
        composite.attributes[SIZE_NAMES] = _attribute(tuple(names))
    if is_own:
        composite.attributes[HAS_OWN_BODY] = ir.UnitAttr.get()
    if unknown := _unknown_sizes(ctx.avals_out):
        composite.attributes[RESULT_SIZES] = _attribute(unknown)
    call.erase()
    return composite.results


def _attribute(value: Any) -> Any:
    if isinstance(value, tuple):
        return ir.ArrayAttr.get([_attribute(item) for item in value])
    if is_symbolic_dim(value):
        return ir.StringAttr.get(str(value))
    if isinstance(value, float):
        return ir.FloatAttr.get_f64(value)
    return mlir.ir_attribute(value)


_composite = Primitive("taria.composite")
_composite.multiple_results = True
_composite.def_abstract_eval(lambda *avals, body, **_: body.out_avals)
mlir.register_lowering(_composite, _lower)
