"""Quantizers."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from taria._files import PathLike
from taria._weights import defaults_to_shipped, read_weights, shipped_weights, write_weights
from taria.dsl import i8, i16, i32, nearest_codeword
from taria.errors import FileError, ModelError
from taria.runtime import TensorType

__all__ = ["VectorQuantizer"]


class VectorQuantizer(nnx.Module):
    """Replaces each vector by the index of its nearest codeword.

    Called on the class, `apply` and `lookup` use the shipped codebook: 256 codewords for the
    latents of the shipped `NeuralEncoder`.

    Args:
        codebook: The codewords, [K, D].
    """

    def __init__(self, codebook: ArrayLike) -> None:
        codebook = jnp.asarray(codebook)
        if (
            codebook.ndim != 2
            or not codebook.size
            or not jnp.issubdtype(codebook.dtype, jnp.floating)
        ):
            raise ModelError(f"a codebook is K × D floats, not {TensorType.of(codebook)}")
        self.codebook = nnx.Param(codebook)

    @classmethod
    def shipped(cls) -> Self:
        """A quantizer with the shipped codebook."""
        return cls(shipped_weights("vector_quantizer")["codebook"])

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file written by `save`."""
        weights = read_weights(path)
        if "codebook" not in weights:
            raise FileError(f"{path} holds no tensor named 'codebook'")
        return cls(weights["codebook"])

    def save(self, path: PathLike) -> None:
        """Write the codebook as a safetensors file."""
        write_weights(path, {"codebook": np.asarray(self.codebook[...])})

    @property
    def code_dtype(self) -> np.dtype[Any]:
        """The narrowest of i8, i16 and i32 with a value for each codeword."""
        size = self.codebook.shape[0]
        return i8 if size <= 1 << 8 else i16 if size <= 1 << 16 else i32

    @defaults_to_shipped
    def apply(self, vectors: ArrayLike) -> Array:
        """Vectors [..., D] to codes [...]. A code has its index's bits: index 255 is the i8 -1."""
        return nearest_codeword(vectors, self.codebook[...]).astype(self.code_dtype)

    @defaults_to_shipped
    def lookup(self, codes: ArrayLike) -> Array:
        """Codes [...] to codewords [..., D]. A code past the end gives the last codeword."""
        codes = jnp.asarray(codes)
        if not jnp.issubdtype(codes.dtype, jnp.integer):
            raise ModelError(f"codes are integers, not {TensorType.of(codes)}")
        indices = codes.astype(i32)
        if codes.dtype in (i8, i16):
            indices &= (1 << 8 * codes.dtype.itemsize) - 1
        last = self.codebook.shape[0] - 1
        return jnp.take(self.codebook[...], jnp.clip(indices, 0, last), axis=0, mode="clip")
