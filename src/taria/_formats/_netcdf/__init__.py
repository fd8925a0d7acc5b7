"""NetCDF files, classic and HDF5-based, through netCDF4."""

from pathlib import Path

from taria._files import InputFile
from taria._formats import _hdf5
from taria._formats._netcdf._read import read
from taria._formats._netcdf._write import write

__all__ = ["MAGICS", "SUFFIXES", "is_netcdf", "read", "write"]

MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
SUFFIXES = (".nc", ".nc4", ".netcdf", ".cdf")
_MARKS = (b"_NCProperties", b"_Netcdf4Dimid", b"_nc3_strict")


def is_netcdf(file: InputFile) -> bool:
    """A NetCDF-4 file is also an HDF5 file, so its name decides, or else the library's marks."""
    suffix, start = Path(file.name).suffix.lower(), file.read(0, 1 << 20)
    if start.startswith(MAGICS) or suffix in SUFFIXES:
        return True
    return suffix not in _hdf5.SUFFIXES and any(mark in start for mark in _MARKS)
