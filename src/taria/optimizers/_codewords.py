"""Routing codeword searches to their kernel."""

from jax import Array

from taria.dsl import bf16, f16, f32, nearest_codeword
from taria.trace import Node, replaces


@replaces(nearest_codeword)
def search_in_f32(node: Node, *operands: Array) -> Array | None:
    """The op computes distances in f32 anyway, and the kernel reads nothing else."""
    dtypes = {operand.dtype for operand in operands}
    if dtypes == {f32} or not dtypes <= {f32, bf16, f16}:
        return None
    return nearest_codeword(*(operand.astype(f32) for operand in operands))
