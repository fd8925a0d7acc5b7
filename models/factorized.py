"""A factorized prior (Ballé et al., 2018), small enough to train on a CPU.

taria train models/factorized.py PHOTOS
"""

from flax import nnx

from taria import models


def codec(rngs: nnx.Rngs) -> models.Codec:
    return models.factorized(width=48, latents=96, rngs=rngs)
