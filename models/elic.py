"""ELIC's context model (He et al., 2022) for a range of rates, small enough to train on a CPU.

taria train models/elic.py PHOTOS
taria compress photo.png --model models/elic.py --quality 0.8
"""

from flax import nnx

from taria import models


def codec(rngs: nnx.Rngs) -> models.Codec:
    return models.elic(width=48, latents=96, lambdas=(0.0018, 0.0067, 0.025), rngs=rngs)
