"""Granularity: which of Taria's ops stay whole in the StableHLO."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from taria.errors import OptimizerError
from taria.trace._capture import capture
from taria.trace._graph import BODY, Graph, Node, Value
from taria.trace._op import Op
from taria.trace._rewrite import expand, rewrite


@dataclass(frozen=True, kw_only=True)
class Granularity:
    """A policy for ops.

    Attributes:
        keep: Ops that become `stablehlo.composite`. All others are decomposed.
        decompose: Ops that must be decomposed: a policy that keeps one is in conflict.
    """

    keep: Collection[Op] = ()
    decompose: Collection[Op] = ()

    def __post_init__(self) -> None:
        for item in (*self.keep, *self.decompose):
            if not isinstance(item, Op):
                raise OptimizerError(f"a policy lists ops made with @taria.op, not {item!r}")
            if item in self.keep and item in self.decompose:
                raise OptimizerError(f"a policy cannot both keep and decompose {item.name}")


def decompose(graph: Graph, policy: Granularity, *, keep_kernels: bool = False) -> Graph:
    """Replace each op that the policy does not keep by its body, or a kernel by its reference."""

    def is_due(node: Node) -> bool:
        op = node.op
        return isinstance(op, Op) and op not in policy.keep and not (keep_kernels and op._kernel)

    def inline_body(node: Node) -> Sequence[Value] | None:
        if isinstance(node.op, Op) and is_due(node):
            return expand(node, partial(node.op.decomposition, **node.attributes))
        return None

    while any(map(is_due, graph.walk())):  # A body may call other ops.
        graph = rewrite(graph, inline_body)
    return graph


def expose_bodies(
    graph: Graph, policy: Granularity, has_kernel: Callable[[Node], bool], *, keep_kernels: bool
) -> Graph:
    """Decompose, and give each kept op that has no kernel its body as a nested graph.

    That body is what will be compiled, so later passes must reach it.
    """

    def attach_body(node: Node) -> Sequence[Value] | None:
        if not isinstance(node.op, Op) or has_kernel(node):
            return None
        function = partial(node.op.decomposition, **node.attributes)
        body = capture(function, *(value.type for value in node.inputs))
        attributes = {
            **node.attributes,
            BODY: expose_bodies(body, policy, has_kernel, keep_kernels=keep_kernels),
        }
        return replace(node, attributes=attributes).results

    return rewrite(decompose(graph, policy, keep_kernels=keep_kernels), attach_body)
