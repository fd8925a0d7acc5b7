"""Error-bounded compression of arrays, and the .trz container. Using it needs no JAX."""

from taria.codecs._api import compress, decompress
from taria.codecs._reader import Reader, StoredArray

__all__ = ["Reader", "StoredArray", "compress", "decompress"]
