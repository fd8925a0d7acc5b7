"""Making a new DAG from an old one, a node at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jax.extend.core import Primitive

from taria.errors import OptimizerError, SourceLine
from taria.trace._capture import apply_tape, record
from taria.trace._graph import INPUT, Graph, Node, Value, map_bodies

Rule = Callable[[Node], Sequence[Value] | None]


def rewrite(
    graph: Graph, rule: Rule, *, on_bodies: Callable[[Graph], Graph] | None = None
) -> Graph:
    """Offer each node to `rule`, which returns values to replace its results, or None.

    A node's inputs are already rewritten when the rule sees it, and the nodes that the rule makes
    are not offered again. The bodies of loops and branches get the same rule, or `on_bodies`.
    """
    on_bodies = on_bodies or partial(rewrite, rule=rule)
    renamed = {value: value for value in graph.inputs}
    placed: dict[Node, None] = {}
    for old in graph.nodes:
        node = replace(
            old,
            inputs=tuple(renamed[value] for value in old.inputs),
            attributes=map_bodies(old.attributes, Graph, on_bodies),
        )
        results = rule(node)
        if results is None:
            results = node.results
        elif (types := tuple(value.type for value in results)) != node.types:
            raise OptimizerError(
                f"{node.op.name} gives {list(node.types)}, but its replacement {list(types)}",
                where=node.source,
            )
        _place(results, placed)
        renamed.update(zip(old.results, results, strict=True))
    return Graph(graph.inputs, tuple(placed), tuple(renamed[value] for value in graph.outputs))


def assemble(inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """The graph of just the nodes behind `outputs`."""
    placed: dict[Node, None] = {}
    _place(outputs, placed)
    return Graph(tuple(inputs), tuple(placed), tuple(outputs))


def expand(node: Node, function: Callable[..., Any]) -> list[Value]:
    """A replacement for `node`, traced from an ordinary function of its inputs."""
    return apply(function, node.inputs, node.source)


def apply(
    function: Callable[..., Any], inputs: Sequence[Value], source: SourceLine | None
) -> list[Value]:
    """The results of an ordinary function, traced on values of a graph."""
    return apply_tape(record(function, *(value.type for value in inputs)), inputs, source)


def replaces(*ops: Primitive) -> Callable[[Callable[..., Any]], Callable[..., Graph]]:
    """Make a pass from `function(node, *arrays)`, which gives what replaces a node of these ops.

    It returns None to keep the node. Keyword arguments of the pass are handed on to it.
    """

    def make_pass(function: Callable[..., Any]) -> Callable[..., Graph]:
        def run(graph: Graph, **options: Any) -> Graph:
            def rule(node: Node) -> Sequence[Value] | None:
                if node.op not in ops:
                    return None
                return expand(node, partial(function, node, **options)) or None

            return rewrite(graph, rule) if any(node.op in ops for node in graph.walk()) else graph

        run.__name__, run.__doc__ = function.__name__, function.__doc__
        return run

    return make_pass


def _place(values: Iterable[Value], placed: dict[Node, None]) -> None:
    """Append the nodes behind `values` that the graph still lacks, each after its inputs."""
    stack = [value.node for value in values][::-1]
    while stack:
        node = stack[-1]
        missing = [v.node for v in node.inputs if v.node not in placed and v.node.op is not INPUT]
        if missing:
            stack.extend(reversed(missing))
        elif stack.pop().op is not INPUT:
            placed[node] = None
