"""What a target has no way to compute."""

from collections.abc import Collection

import jax.numpy as jnp

from taria.errors import UnsupportedError
from taria.runtime import TensorType
from taria.trace import Graph
from taria.trace._graph import CONSTANT

_HINTS = {"f64": "use f32, or the cpu, cuda or rocm target", "fp8": "use bf16 or f16"}


def refuse_missing_types(graph: Graph, *, target: str, lacks: Collection[str]) -> Graph:
    """IREE would demote f64 without a word, or fail deep inside its code generator."""
    uses = [
        (type, node.source)
        for node in graph.walk()
        if node.op is not CONSTANT
        for type in (*node.types, *(value.type for value in node.inputs))
    ]
    for type, source in (*uses, *((type, None) for type in graph.output_types)):
        if (kind := _kind(type)) in lacks:
            raise UnsupportedError(
                f"{target} cannot compute in {kind}", where=source, hint=_HINTS[kind]
            )
    return graph


def _kind(type: TensorType) -> str:
    is_float = jnp.issubdtype(type.dtype, jnp.inexact)
    return {64: "f64", 8: "fp8"}.get(jnp.finfo(type.dtype).bits, "") if is_float else ""
