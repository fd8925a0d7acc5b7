"""The shipped image codec. `taria export image` is the same."""

from taria.codecs.image_model import *  # noqa: F403
