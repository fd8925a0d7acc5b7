"""Stable Diffusion's autoencoder: an image to a latent with 48 times fewer values, and back.

The network is diffusers' AutoencoderKL, through the PyTorch front end. Its weights, 335 MB, are
fetched from Hugging Face: Stability AI's `stabilityai/sd-vae-ft-mse`, under the MIT licence.

    pip install "taria[torch]" diffusers
    taria export models/sd_vae.py --target cuda --dtype bf16

An image is RGB from -1 to 1, channels first, and of any size. A side that is no multiple of 8 is
first extended by repeating its edge, so crop what `decode` gives: `image[..., :height, :width]`.
A latent is the mean of the encoder's distribution, without the factor that diffusion scales it by.
"""

from functools import cache

import jax.numpy as jnp
from diffusers import AutoencoderKL

from taria import Tensor, f32, from_torch, gpu

REPOSITORY, REVISION = "stabilityai/sd-vae-ft-mse", "31f26fdeee1355a5c34592e401dd41e45d25a493"


@cache
def network() -> AutoencoderKL:
    """Replace this function to compile another AutoencoderKL that has four latent channels."""
    return AutoencoderKL.from_pretrained(REPOSITORY, revision=REVISION, low_cpu_mem_usage=False)


@gpu.kernel
def encode(image: Tensor[f32, 1, 3, "h", "w"]):  # noqa: ANN201
    vae = network()
    stride = 2 ** (len(vae.config.block_out_channels) - 1)
    for axis, side in enumerate(image.shape[2:], 2):
        whole = (side + stride - 1) // stride * stride
        image = jnp.take(image, jnp.arange(whole), axis, mode="clip")
    return from_torch(lambda x: vae.encode(x).latent_dist.mean)(image)


@gpu.kernel
def decode(latent: Tensor[f32, 1, 4, "h", "w"]):  # noqa: ANN201
    return from_torch(network().decode)(latent)["sample"]
