"""Rounding, and the two ways to get a gradient past it."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jax.typing import ArrayLike

from taria.dsl import f32, i32
from taria.errors import ModelError


def round_through(x: ArrayLike) -> Array:
    """Round, with the gradient of the identity."""
    x = jnp.asarray(x)
    return lax.stop_gradient(jnp.round(x)) + (x - lax.stop_gradient(x))


def add_noise(x: ArrayLike, key: Array) -> Array:
    """Add noise that is as wide as a rounding's error."""
    x = jnp.asarray(x)
    return x + jax.random.uniform(key, x.shape, f32, -0.5, 0.5).astype(x.dtype)


class ScalarQuantizer(nnx.Module):
    """Rounds to multiples of a step, which is learned: one, or one for each of `channels`."""

    def __init__(self, step: float = 1.0, *, channels: int = 1) -> None:
        if not 0 < step < math.inf or channels < 1:
            raise ModelError("ScalarQuantizer takes a positive step, and one or more channels")
        self.log_step = nnx.Param(jnp.full((channels,) * (channels > 1), math.log(step), f32))

    @property
    def step(self) -> Array:
        return jnp.exp(self.log_step[...])

    def __call__(self, x: ArrayLike, key: Array | None = None) -> Array:
        """With a key, add noise. Without, round and pass the gradient straight through."""
        x = jnp.asarray(x)
        steps = x / self.step
        rounded = round_through(steps) if key is None else add_noise(steps, key)
        return (rounded * self.step).astype(x.dtype)

    def apply(self, x: ArrayLike) -> Array:
        """The i32 number of steps in each value."""
        return jnp.round(x / self.step).astype(i32)

    def lookup(self, symbols: ArrayLike) -> Array:
        return self.step * symbols
