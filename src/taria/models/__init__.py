"""Codecs, the latent coders that they nest, and ready-made families. See docs/codecs.md."""

from taria.models._codebook import Codebook
from taria.models._codec import Codec, Estimate
from taria.models._coder import Factorized, LatentCoder, Rated
from taria.models._families import (
    factorized,
    mean_scale_hyperprior,
    scale_hyperprior,
    vq_autoencoder,
)
from taria.models._hyperprior import Hyperprior
from taria.models._neural_encoder import NeuralEncoder

__all__ = [
    "Codebook",
    "Codec",
    "Estimate",
    "Factorized",
    "Hyperprior",
    "LatentCoder",
    "NeuralEncoder",
    "Rated",
    "factorized",
    "mean_scale_hyperprior",
    "scale_hyperprior",
    "vq_autoencoder",
]
