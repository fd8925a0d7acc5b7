"""Which format reads a file, and which writes one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from taria._container import MAGIC
from taria._files import InputFile, atomic_output, atomic_path
from taria._formats import (
    _fits,
    _hdf5,
    _image,
    _netcdf,
    _npy,
    _npz,
    _pictures,
    _raw,
    _safetensors,
    _zarr,
)
from taria._formats._disk import Contents, Layout, Output
from taria._formats._native import reporting
from taria.errors import FileError

_TO_STREAM: dict[str, Callable[[Output, BinaryIO], None]] = {
    ".npy": _npy.write,
    ".npz": _npz.write,
    ".safetensors": _safetensors.write,
    **dict.fromkeys(_pictures.FORMATS, _image.write),
    **dict.fromkeys(_fits.SUFFIXES, _fits.write),
    **dict.fromkeys(_raw.SUFFIXES, _raw.write),
}
_TO_PATH: dict[str, Callable[[Output, Path], None]] = {
    **dict.fromkeys(_netcdf.SUFFIXES, _netcdf.write),
    **dict.fromkeys(_hdf5.SUFFIXES, _hdf5.write),
    ".zarr": _zarr.write,
}


@contextmanager
def open_contents(path: Path, scratch: Path, raw: Layout | None = None) -> Iterator[Contents]:
    """What a file holds, judged by its first bytes. Large temporary files go in `scratch`."""
    with ExitStack() as stack:
        if not raw and _zarr.is_store(path):
            yield _zarr.read(path, scratch, stack)
            return
        file = stack.enter_context(closing(InputFile(path)))
        yield _raw.read(file, raw) if raw else _read(file, scratch, stack)


def _read(file: InputFile, scratch: Path, stack: ExitStack[Any]) -> Contents:
    start = file.read(0, 9)
    if start.startswith(_npy.MAGIC):
        return _npy.read(file)
    if start.startswith(_npz.MAGICS):
        return _npz.read(file, scratch)
    if start.startswith(_pictures.MAGICS):
        return _image.read(file)
    if start.startswith(MAGIC):
        raise FileError(f"{file.name} is already compressed", hint="use `taria decompress`")
    if _fits.is_fits(file):
        return _fits.read(file, scratch, stack)
    if start.startswith(_netcdf.MAGICS) or _hdf5.is_hdf5(file):
        return (_netcdf if _netcdf.is_netcdf(file) else _hdf5).read(file, scratch, stack)
    if start[8:] == b"{" and Path(file.name).suffix.lower() not in _raw.SUFFIXES:
        return _safetensors.read(file)
    raise FileError(
        f"{file.name} is not a .npy, .npz or .safetensors file, "
        "nor NetCDF, HDF5, FITS, Zarr, PNG or JPEG",
        hint="for raw binary, give --shape and --dtype; or pass its arrays to taria.compress",
    )


def writer_for(path: Path, *, replace: bool) -> Callable[[Output], None]:
    suffix = path.suffix.lower()
    if suffix not in _TO_STREAM | _TO_PATH:
        raise FileError(
            f"cannot tell the format of {path} from its name",
            hint=f"end it with one of {', '.join(_TO_STREAM | _TO_PATH)}",
        )
    if path.is_dir() and not (suffix == ".zarr" and _zarr.is_replaceable(path)):
        raise FileError(f"cannot write {path}: it is a directory")
    return partial(_write, suffix, replace)


def keeps_attributes(path: Path) -> bool:
    """Whether its arrays can have any."""
    return path.suffix.lower() in (*_TO_PATH, *_fits.SUFFIXES)


def _write(suffix: str, replace: bool, output: Output) -> None:
    if suffix in _TO_STREAM:
        with atomic_output(output.path, replace=replace) as file:
            _TO_STREAM[suffix](output, file)
        return
    with atomic_path(output.path, replace=replace) as draft, reporting(f"write {output.path}"):
        _TO_PATH[suffix](output, draft)
