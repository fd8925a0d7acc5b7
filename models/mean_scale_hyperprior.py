"""A mean-scale hyperprior (Minnen et al., 2018), small enough to train on a CPU.

taria train models/mean_scale_hyperprior.py PHOTOS
"""

from flax import nnx

from taria import models


def codec(rngs: nnx.Rngs) -> models.Codec:
    return models.mean_scale_hyperprior(width=48, latents=96, rngs=rngs)
