"""What a latent coder is, and the simplest one."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from taria import entropy, quant
from taria.dsl import f32, i32


class Rated(NamedTuple):
    """Latents as a decoder will have them, the bits of each sample, and a term for the loss."""

    latents: Array
    bits: Array
    penalty: ArrayLike = 0.0


class Read(NamedTuple):
    """Latents, the integers that were coded for them, and where those ended in the data."""

    latents: Array
    symbols: Array
    end: Array


class LatentCoder(nnx.Module):
    """Quantizes and codes latents [batch, *sizes, channels]."""

    def __call__(self, latents: Array, key: Array | None = None) -> Rated:
        """With a key, the training pass. Without, the rate that coding would have."""
        raise NotImplementedError

    def encode(self, latents: Array) -> tuple[entropy.Stream, Array]:
        """A stream, and the symbols in it."""
        raise NotImplementedError

    def decode(self, data: ArrayLike, shape: Sequence[int], start: ArrayLike = 0) -> Read:
        raise NotImplementedError

    def exact_bits(self, latents: Array) -> Array:
        """The bits of each sample under the very tables that `encode` would choose."""
        return self(latents).bits

    def start(self, latents: Array) -> None:
        """Before training, adapt to some latents."""

    def make_exact(self, latents: Array) -> None:
        """After training, put whatever chooses tables into integers. `latents` set the ranges."""


def total_bits(bits: Array) -> Array:
    return bits.reshape(len(bits), -1).sum(axis=1)


class Factorized(LatentCoder):
    """Rounds, and codes with a learned distribution for each channel (Ballé et al., 2018).

    In training the rate is that of noisy values, and the networks downstream see rounded ones.
    """

    def __init__(
        self,
        channels: int,
        *,
        filters: Sequence[int] = (3, 3, 3),
        scale: float = 4.0,
        rngs: nnx.Rngs,
    ) -> None:
        self.prior = entropy.FactorizedPrior(channels, filters=filters, scale=scale, rngs=rngs)
        # What symbol 0 stands for. Only imported models move it.
        self.offsets = nnx.Variable(jnp.zeros(channels, f32))

    def __call__(self, latents: Array, key: Array | None = None) -> Rated:
        centred = latents - self.offsets[...]
        rounded = quant.round_through(centred)
        bits = self.prior.bits(rounded if key is None else quant.add_noise(centred, key))
        return Rated(rounded + self.offsets[...], total_bits(bits))

    def symbols(self, latents: Array) -> Array:
        return jnp.round(latents - self.offsets[...]).astype(i32)

    def encode(self, latents: Array) -> tuple[entropy.Stream, Array]:
        symbols = self.symbols(latents)
        return self.prior.encode(symbols), symbols

    def decode(self, data: ArrayLike, shape: Sequence[int], start: ArrayLike = 0) -> Read:
        symbols, end = self.prior.decode(data, shape, start=start)
        return Read(symbols + self.offsets[...], symbols, end)
