"""Blocks that keep the shape of their input, and start out as the identity."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from taria.dsl import f32
from taria.errors import ModelError
from taria.nn._checks import check_positive, checked
from taria.nn._convolutions import Conv
from taria.nn._norms import LayerNorm


class ResidualBlock(nnx.Module):
    """Adds two convolutions of size 3, with a ReLU between them, to its input."""

    def __init__(
        self, channels: int, *, rank: int = 2, dtype: DTypeLike = f32, rngs: nnx.Rngs
    ) -> None:
        self.first = Conv(channels, channels, rank=rank, dtype=dtype, rngs=rngs)
        self.second = Conv(channels, channels, rank=rank, dtype=dtype, rngs=rngs)
        self.second.kernel.set_value(jnp.zeros_like(self.second.kernel[...]))

    def __call__(self, x: ArrayLike) -> Array:
        return self.second(nnx.relu(self.first(x))) + x


class AttentionBlock(nnx.Module):
    """Adds multi-head self-attention to its input, which may have any rank.

    Points attend within cubes of side `window`, so the cost is linear in the input's size.
    """

    def __init__(
        self,
        channels: int,
        *,
        heads: int = 4,
        window: int = 4,
        dtype: DTypeLike = f32,
        rngs: nnx.Rngs,
    ) -> None:
        check_positive(self, channels=channels, heads=heads, window=window)
        if channels % heads:
            raise ModelError(f"AttentionBlock cannot split {channels} channels into {heads} heads")
        self.heads, self.window = heads, window
        self.norm = LayerNorm(channels, dtype=dtype)
        self.project = nnx.Linear(channels, 3 * channels, param_dtype=dtype, rngs=rngs)
        self.combine = nnx.Linear(
            channels, channels, kernel_init=nnx.initializers.zeros, param_dtype=dtype, rngs=rngs
        )

    def __call__(self, x: ArrayLike) -> Array:
        x = checked(self, x, self.combine.in_features, least_rank=3)
        windows = _Windows(x.shape[1:-1], self.window)
        projected = windows.split(self.project(self.norm(x)).astype(x.dtype))
        query, key, value = jnp.split(
            projected.reshape(*projected.shape[:3], self.heads, -1), 3, -1
        )
        scores = jnp.einsum("bwqhc,bwkhc->bwhqk", query, key, preferred_element_type=f32)
        is_real = windows.split(np.ones((1, *windows.sizes, 1), bool))[:, :, None, None, :, 0]
        weights = jax.nn.softmax(jnp.where(is_real, scores * key.shape[-1] ** -0.5, -1e30))
        mixed = jnp.einsum("bwhqk,bwkhc->bwqhc", weights.astype(x.dtype), value)
        return x + self.combine(windows.join(mixed)).astype(x.dtype)


class _Windows:
    """Between [batch, *sizes, channels] and [batch, window, point, channels]."""

    def __init__(self, sizes: tuple[int, ...], side: int) -> None:
        self.sizes, self._sides = sizes, [min(side, size) for size in sizes]
        self._counts = [-(-size // side) for size in sizes]
        last = 2 * len(sizes) + 1
        self._order = 0, *range(1, last, 2), *range(2, last, 2), last

    def split(self, x: ArrayLike) -> Array:
        spare = [(0, -size % side) for size, side in zip(self.sizes, self._sides, strict=True)]
        x = jnp.pad(x, [(0, 0), *spare, (0, 0)])
        pairs = (n for pair in zip(self._counts, self._sides, strict=True) for n in pair)
        cut = x.reshape(len(x), *pairs, -1).transpose(self._order)
        return cut.reshape(len(x), math.prod(self._counts), math.prod(self._sides), -1)

    def join(self, x: Array) -> Array:
        cut = x.reshape(len(x), *self._counts, *self._sides, -1).transpose(np.argsort(self._order))
        whole = cut.reshape(len(x), *np.multiply(self._counts, self._sides), -1)
        return whole[:, *map(slice, self.sizes)]
