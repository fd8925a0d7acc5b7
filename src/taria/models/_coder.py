"""What a latent coder is, and the simplest one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from taria import entropy, exact, quant
from taria.dsl import f32, i32
from taria.errors import ModelError

_FRACTION_BITS = 5  # Of side latents, whose offsets need not be whole.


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
        """The bits of each sample under the very tables that `encode` would choose.

        Training reports the cost of exactness only for a coder that overrides this.
        """
        return self(latents).bits

    def start(self, latents: Array) -> None:
        """Before training, adapt to some latents."""

    def make_exact(self, latents: Array) -> None:
        """After training, put whatever chooses tables into integers. `latents` set the ranges."""

    def _has_exact_bits(self) -> bool:
        """One that is inherited from above the coder's own `encode` knows nothing of its tables."""
        owner = next(c for c in type(self).__mro__ if vars(c).keys() & {"encode", "exact_bits"})
        return owner is not LatentCoder and "exact_bits" in vars(owner)


def check_is_exact(coder: LatentCoder, network: exact.Network) -> None:
    if not network.layers:
        raise ModelError(
            f"this {type(coder).__name__} cannot code until it has been made exact",
            hint="call the codec's make_exact on some samples, as `taria train` does",
        )


def total_bits(bits: Array) -> Array:
    return bits.sum(axis=tuple(range(1, bits.ndim)))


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

    def exact_bits(self, latents: Array) -> Array:
        return self(latents).bits  # No network chooses its tables.

    def _convert(self, layers: nnx.Sequential, symbols: Array, **options: Any) -> exact.Network:
        """An integer copy of layers that take these latents. Its input is `_fixed_point`."""
        samples = self._fixed_point(symbols)
        return exact.convert(layers, samples, step=2.0**-_FRACTION_BITS, **options)

    def _fixed_point(self, symbols: Array) -> Array:
        offsets = np.rint(np.asarray(self.offsets.get_value(), f32) * 2**_FRACTION_BITS)
        return (jnp.clip(symbols, -(1 << 20), 1 << 20) << _FRACTION_BITS) + offsets.astype(i32)
