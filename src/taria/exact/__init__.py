"""Integer layers, which give the same bits on every device. See docs/exact.md."""

from taria.exact._convert import convert
from taria.exact._layers import Conv, ConvTranspose, Dense, Lookup, Requantize
from taria.exact._network import Network

__all__ = ["Conv", "ConvTranspose", "Dense", "Lookup", "Network", "Requantize", "convert"]
