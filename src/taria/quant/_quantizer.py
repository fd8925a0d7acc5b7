"""What the quantizers with a finite set of codes share."""

from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax
from jax.typing import ArrayLike

from taria.dsl import f32, i8, i16, i32
from taria.errors import ModelError
from taria.runtime import TensorType

_Array = TypeVar("_Array", Array, np.ndarray[Any, Any])


class Quantized(NamedTuple):
    """Values that pass gradients straight through, their codes, and their mean squared distance
    from the input. Add a share of that to the loss, to hold the input near its codewords.
    """

    values: Array
    codes: Array
    commitment: Array


class Quantizer(nnx.Module):
    """Maps vectors [..., depth] to codes [..., *code_shape], each below `size`."""

    size: int
    depth: int
    code_shape: tuple[int, ...] = ()

    def apply(self, vectors: ArrayLike) -> Array:
        raise NotImplementedError

    def lookup(self, codes: ArrayLike) -> Array:
        raise NotImplementedError

    def __call__(self, vectors: ArrayLike) -> Quantized:
        x = jnp.asarray(vectors)
        codes = self.apply(lax.stop_gradient(x))
        nearest = lax.stop_gradient(self.lookup(codes))
        commitment = jnp.square(x.astype(f32) - nearest).mean()
        return Quantized(nearest.astype(x.dtype) + (x - lax.stop_gradient(x)), codes, commitment)

    def fit(self, vectors: ArrayLike, *, iterations: int = 25, seed: int = 0) -> None:
        """Set the codewords, if there are any, by k-means. It cannot be traced."""

    def update(self, vectors: ArrayLike, key: Array, *, decay: float = 0.99) -> None:
        """Move each codeword to the moving average of its vectors. An unused one becomes one."""

    @property
    def code_dtype(self) -> np.dtype[Any]:
        """The narrowest of i8, i16 and i32 with a value for each code."""
        return i8 if self.size <= 1 << 8 else i16 if self.size <= 1 << 16 else i32

    def _checked(self, vectors: _Array) -> _Array:
        if vectors.shape[-1:] != (self.depth,):
            raise ModelError(
                f"{type(self).__name__} takes [..., {self.depth}], not {TensorType.of(vectors)}"
            )
        return vectors

    def _rows(self, vectors: _Array) -> _Array:
        return self._checked(vectors).reshape(-1, self.depth)
