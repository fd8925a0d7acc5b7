"""The DAG as text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from taria.runtime._types import dtype_name
from taria.trace._graph import CONSTANT, Graph, Node, Value

_LONGEST_PRINTED_CONSTANT = 8


def format_graph(graph: Graph, name: str = "graph") -> str:
    return "\n".join(_graph_lines(graph, name, {}))


def _graph_lines(graph: Graph, name: str, names: dict[Value, str]) -> Iterator[str]:
    yield f"{name}({_define(graph.inputs, names)}) {{"
    for node in graph.nodes:
        arguments = [*(names[value] for value in node.inputs), *_attributes(node)]
        line = f"  {_define(node.results, names)} = {node.op.name}({', '.join(arguments)})"
        yield f"{line}  # {Path(node.source.file).name}:{node.source.line}" if node.source else line
        for body in node.bodies:
            yield from (f"    {text}" for text in _graph_lines(body, "body", names))
    yield f"  return {', '.join(names[value] for value in graph.outputs)}"
    yield "}"


def _define(values: tuple[Value, ...], names: dict[Value, str]) -> str:
    for value in values:
        names.setdefault(value, f"%{len(names)}")
    return ", ".join(f"{names[value]}: {value.type}" for value in values)


def _attributes(node: Node) -> list[str]:
    if node.op is CONSTANT:
        array = node.attributes["value"]
        if array.size > _LONGEST_PRINTED_CONSTANT:
            return ["..."]
        return [" ".join(np.array2string(array, separator=", ").split())]
    return [
        f"{name}={dtype_name(value) if isinstance(value, np.dtype) else value}"
        for name, value in node.attributes.items()
        if value is not None and not _is_code(value)
    ]


def _is_code(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_code, value))
    return isinstance(value, Graph | Jaxpr | ClosedJaxpr) or callable(value)
