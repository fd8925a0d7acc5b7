"""Ops, the DAG, and the ways into it, out of it and through it."""

from taria.trace._capture import capture, from_tape, record
from taria.trace._evaluate import evaluate
from taria.trace._graph import Graph, Node, Value, constant
from taria.trace._op import Op, op
from taria.trace._policy import Granularity, decompose
from taria.trace._rewrite import expand, replaces, rewrite

__all__ = [
    "Granularity",
    "Graph",
    "Node",
    "Op",
    "Value",
    "capture",
    "constant",
    "decompose",
    "evaluate",
    "expand",
    "from_tape",
    "op",
    "record",
    "replaces",
    "rewrite",
]
