"""Ops that IREE does in place, when it should have made a copy first."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from jax import Array, lax

from taria.lang import Kernel
from taria.optimizers._legalize._indexing import SCATTERS
from taria.trace import Graph, Node, Value, rewrite
from taria.trace._graph import map_bodies
from taria.trace._rewrite import apply

_VIEWS = (lax.reshape_p, lax.squeeze_p, lax.broadcast_in_dim_p)
_SLICES = (lax.slice_p, lax.dynamic_slice_p, lax.split_p)


def copy_before_updating(graph: Graph) -> Graph:
    """IREE takes a use in a loop for a value's last, and so updates what the next round reads.

    Anywhere, it also lets an update overlap the slice that it comes from, or a kernel's input.
    """
    return _protect(graph, carried=None)


def _protect(graph: Graph, carried: Collection[Value] | None) -> Graph:
    """`carried` is what this round of a loop owns, or None outside any loop."""
    owned = set(carried or ())

    def rule(node: Node) -> Sequence[Value]:
        inputs = list(node.inputs)
        for n in _overwritten(node) if carried is not None else ():
            inputs[n] = inputs[n] if inputs[n] in owned else _copy(inputs[n], node)
        if node.op is lax.dynamic_update_slice_p and _is_slice(inputs[1]):
            inputs[1] = _copy(inputs[1], node)
        for n in _overwritten(node) if isinstance(node.op, Kernel) else ():
            if any(_memory(inputs[n]) == _memory(other) for other in inputs[:n] + inputs[n + 1 :]):
                inputs[n] = _copy(inputs[n], node)

        def protect(body: Graph) -> Graph:
            is_loop = node.op in (lax.scan_p, lax.while_p)
            return _protect(
                body, _carried(node, body) if is_loop else None if carried is None else ()
            )

        attributes = map_bodies(node.attributes, Graph, protect)
        results = replace(node, inputs=tuple(inputs), attributes=attributes).results
        owned.update(results if _overwritten(node) else ())
        return results

    return rewrite(graph, rule, on_bodies=lambda body: body)


def _overwritten(node: Node) -> Sequence[int]:
    """The positions of the inputs whose memory the results may take."""
    if node.op is lax.scan_p:
        first = node.attributes["num_consts"]
        return range(first, first + node.attributes["num_carry"])
    if node.op in (lax.while_p, lax.sort_p):
        return range(len(node.inputs) - len(node.types), len(node.inputs))
    if isinstance(node.op, Kernel):
        return range(len(node.inputs) - node.op._kernel.updated, len(node.inputs))
    return [0] if node.op in (lax.dynamic_update_slice_p, *SCATTERS) else []


def _carried(loop: Node, body: Graph) -> tuple[Value, ...]:
    if loop.op is lax.scan_p:
        return tuple(body.inputs[n] for n in _overwritten(loop))
    return body.inputs[-len(loop.types) :] if body is loop.attributes["body_jaxpr"] else ()


def _is_slice(value: Value) -> bool:
    return any(node.op in _SLICES for node in value.node.upstream(lambda node: node.op in _VIEWS))


def _memory(value: Value) -> Value:
    """The value of which this may be a part."""
    return _memory(value.node.inputs[0]) if value.node.op in (*_VIEWS, *_SLICES) else value


def _copy(value: Value, user: Node) -> Value:
    def copy(x: Array) -> Array:
        # The barrier hides that this changes nothing, and keeps it inside the loop.
        return lax.select(lax.optimization_barrier(np.True_), x, lax.full_like(x, 0))

    is_scalar = not value.type.shape or not isinstance(value.type.dtype, np.dtype)
    return value if is_scalar else apply(copy, [value], user.source)[0]
