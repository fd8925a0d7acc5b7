"""HDF5 files, through h5py. A link is kept as a link, and never followed."""

from taria._files import InputFile
from taria._formats._hdf5._read import read
from taria._formats._hdf5._write import write

__all__ = ["SUFFIXES", "is_hdf5", "read", "write"]

SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
_MAGIC = b"\x89HDF\r\n\x1a\n"


def is_hdf5(file: InputFile) -> bool:
    """A block of the user's may come first."""
    offsets = (0, *(1 << bits for bits in range(9, file.size.bit_length())))
    return any(file.read(offset, len(_MAGIC)) == _MAGIC for offset in offsets)
