"""A convolutional autoencoder in plain Flax: the transforms of Ballé et al. (2018).

Its weights are random, from a fixed seed. It shows how such a model is exported and how fast it
runs; it does not compress until it is trained.
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx

from taria import Tensor, f32, gpu

CHANNELS = 128


class GDN(nnx.Module):
    """Generalized divisive normalization, or its inverse."""

    def __init__(self, channels: int, *, inverse: bool = False) -> None:
        # Kept as square roots, so that training cannot turn them negative.
        self.beta_root = nnx.Param(jnp.ones(channels))
        self.gamma_root = nnx.Param(jnp.sqrt(0.1 * jnp.eye(channels) + 1e-4))
        self.inverse = inverse

    def __call__(self, x: jax.Array) -> jax.Array:
        energy = jnp.square(x) @ jnp.square(self.gamma_root[...]) + jnp.square(self.beta_root[...])
        return x * (jnp.sqrt(energy) if self.inverse else jax.lax.rsqrt(energy))


def transform(*, upsample: bool, rngs: nnx.Rngs) -> nnx.Sequential:
    """Four 5×5 convolutions of stride 2, with GDN between them."""
    widths = [CHANNELS] * 4 + [3] if upsample else [3] + [CHANNELS] * 4
    convolution = nnx.ConvTranspose if upsample else nnx.Conv
    layers = []
    for inputs, outputs in pairwise(widths):
        if layers:
            layers.append(GDN(inputs, inverse=upsample))
        layers.append(convolution(inputs, outputs, (5, 5), strides=(2, 2), rngs=rngs))
    return nnx.Sequential(*layers)


analysis = transform(upsample=False, rngs=nnx.Rngs(0))
synthesis = transform(upsample=True, rngs=nnx.Rngs(1))


@gpu.kernel
def encode(image: Tensor[f32, 1, 512, 768, 3]) -> Tensor[f32, 1, 32, 48, CHANNELS]:
    return analysis(image)


@gpu.kernel
def decode(latent: Tensor[f32, 1, 32, 48, CHANNELS]) -> Tensor[f32, 1, 512, 768, 3]:
    return synthesis(latent)
