"""SPIR-V has no bf16, and IREE's emulation of it is fragile. So there it is only stored."""

import jax.numpy as jnp
from jax import Array, lax

from taria.dsl import bf16, f32, i16, i32, u32
from taria.optimizers._precision._narrow import can_retype
from taria.optimizers._precision._retype import Dtypes, retype
from taria.trace import Graph, Node, replaces
from taria.trace._graph import CONSTANT

_STORING = (
    *(CONSTANT, lax.convert_element_type_p, lax.optimization_barrier_p),
    *(lax.reshape_p, lax.transpose_p, lax.slice_p, lax.dynamic_slice_p, lax.gather_p),
)


def compute_bf16_in_f32(graph: Graph) -> Graph:
    """As in XLA, a chain of ops is rounded once, where it ends."""

    def dtypes_of(node: Node) -> Dtypes:
        computes = node.op not in _STORING and not node.bodies and can_retype(node)
        return {bf16: f32} if computes else {}

    return retype(graph, dtypes_of, {}, compute_bf16_in_f32)


@replaces(lax.convert_element_type_p)
def cast_bf16_by_bits(node: Node, x: Array) -> Array | None:
    """A bf16 is the upper half of an f32."""
    dtype = node.types[0].dtype
    if (x.dtype == bf16) == (dtype == bf16):
        return None
    if x.dtype == bf16:
        return (x.view(i16).astype(i32) << 16).view(f32).astype(dtype)
    x = x.astype(f32)
    bits = x.view(u32)
    to_nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return jnp.where(jnp.isnan(x), 0x7FC0, to_nearest_even).astype(i16).view(bf16)
