"""An autoencoder with four codes of 256 for each 8×8 pixels: at most half a bit a pixel.

taria train models/vq_autoencoder.py PHOTOS
"""

from flax import nnx

from taria import models, quant


def codec(rngs: nnx.Rngs) -> models.Codec:
    quantizer = quant.ResidualQuantizer(256, 16, stages=4, rngs=rngs)
    return models.vq_autoencoder(quantizer, width=32, rngs=rngs)
