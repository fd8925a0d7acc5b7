"""Codecs from other libraries' checkpoints. See docs/training.md."""

from taria.importing._compressai import Imported, from_compressai

__all__ = ["Imported", "from_compressai"]
