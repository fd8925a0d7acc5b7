"""Layers. Each takes a batch, channels last, and returns the dtype of its input."""

from taria._weights._modules import load, save
from taria.nn._blocks import AttentionBlock, Residual, ResidualBlock
from taria.nn._convolutions import Conv, ConvTranspose, SubPixel
from taria.nn._norms import GDN, GroupNorm, LayerNorm, RMSNorm
from taria.nn._transforms import Analysis, Synthesis

__all__ = [
    "GDN",
    "Analysis",
    "AttentionBlock",
    "Conv",
    "ConvTranspose",
    "GroupNorm",
    "LayerNorm",
    "RMSNorm",
    "Residual",
    "ResidualBlock",
    "SubPixel",
    "Synthesis",
    "load",
    "save",
]
