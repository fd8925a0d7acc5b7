"""Stable Diffusion's autoencoder: an image to a latent with 48 times fewer values, and back.

The network is diffusers' AutoencoderKL, through the PyTorch front end. Its weights are Stability
AI's `stabilityai/sd-vae-ft-mse`, under the MIT licence. They are fetched from Hugging Face (335 MB).

    pip install "taria[torch]" diffusers
    taria export models/sd_vae.py --target cuda --dtype bf16

An image is RGB from -1 to 1, channels first, and of any size. A side that is no multiple of 8 is
first extended by repeating its edge, so crop what `decode` gives: `image[..., :height, :width]`.
A latent is the mean of the encoder's distribution, without the scaling factor that diffusion uses.
"""

import json
from functools import cache
from pathlib import Path

import torch
from diffusers import AutoencoderKL
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from taria import Tensor, f32, gpu

REPOSITORY = "stabilityai/sd-vae-ft-mse"
