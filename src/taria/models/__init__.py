"""Model families."""

from taria.models._neural_encoder import NeuralEncoder

__all__ = ["NeuralEncoder"]
