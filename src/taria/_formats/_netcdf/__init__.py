"""NetCDF files, classic and HDF5-based, through netCDF4."""

from taria._formats._netcdf._read import read
from taria._formats._netcdf._write import write

__all__ = ["read", "write"]
