"""File formats and their conventions, a slab at a time. They know nothing of compression."""

from taria._formats._conventions import scale_of
from taria._formats._disk import Contents, Output
from taria._formats._dispatch import contents_of, open_contents, writer_for
from taria._formats._geometry import Variable, find_geometry
from taria._formats._memory import array_source
from taria._formats._native import UNNAMED, named_dimensions
from taria._formats._npy import array_bytes, load_array
from taria._formats._raw import raw_layout
from taria._formats._samples import find_samples, hold_out, is_image, read_sample
from taria._formats._source import ReadBox, Shared, Source

__all__ = [
    "UNNAMED",
    "Contents",
    "Output",
    "ReadBox",
    "Shared",
    "Source",
    "Variable",
    "array_bytes",
    "array_source",
    "contents_of",
    "find_geometry",
    "find_samples",
    "hold_out",
    "is_image",
    "load_array",
    "named_dimensions",
    "open_contents",
    "raw_layout",
    "read_sample",
    "scale_of",
    "writer_for",
]
