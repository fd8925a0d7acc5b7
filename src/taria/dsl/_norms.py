"""Normalizations. Whatever the dtype, their statistics, root and division are at least f32."""

import jax.numpy as jnp
from jax import Array, lax

from taria.trace import op


def _wide(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


@op
def normalize(x: Array, *, axes: tuple[int, ...], epsilon: float, centre: bool) -> Array:
    """Divide by the root mean square over `axes`, after taking out the mean if `centre`."""
    wide = _wide(x)
    if centre:  # Two passes: mean(x²) - mean(x)² cancels when the mean is large.
        wide -= wide.mean(axes, keepdims=True)
    return (wide * lax.rsqrt(jnp.square(wide).mean(axes, keepdims=True) + epsilon)).astype(x.dtype)


@op(leading_axes=True)
def gdn(x: Array, beta: Array, gamma: Array, *, inverse: bool) -> Array:
    """Divide each channel i by sqrt(beta[i] + Σ gamma[j, i] x[j]²), or with `inverse` multiply."""
    wide = _wide(x)
    energy = jnp.square(wide) @ _wide(gamma) + _wide(beta)
    return (wide * (jnp.sqrt(energy) if inverse else lax.rsqrt(energy))).astype(x.dtype)
