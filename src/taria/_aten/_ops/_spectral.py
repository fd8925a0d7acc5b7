"""Fourier transforms."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from taria._aten._ops._table import rule
from taria._aten._sizes import Size

# By PyTorch's code for what the result is divided by: nothing, the root of the count, the count.
_FORWARD_NORMS = ("backward", "ortho", "forward")
_INVERSE_NORMS = _FORWARD_NORMS[::-1]


@rule("_fft_r2c")
def _from_real(x: Array, dims: Sequence[int], normalization: int, onesided: bool) -> Array:
    transform = jnp.fft.rfftn if onesided else jnp.fft.fftn
    return transform(x, axes=dims, norm=_FORWARD_NORMS[normalization])


@rule("_fft_c2r")
def _to_real(x: Array, dims: Sequence[int], normalization: int, last_size: Size) -> Array:
    sizes = [*(x.shape[dim] for dim in dims[:-1]), last_size]
    return jnp.fft.irfftn(x, sizes, dims, _INVERSE_NORMS[normalization])


@rule("_fft_c2c")
def _complex(x: Array, dims: Sequence[int], normalization: int, forward: bool) -> Array:
    if forward:
        return jnp.fft.fftn(x, axes=dims, norm=_FORWARD_NORMS[normalization])
    return jnp.fft.ifftn(x, axes=dims, norm=_INVERSE_NORMS[normalization])
