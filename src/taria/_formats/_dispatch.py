"""Which format reads a file, and which writes one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from taria._container import MAGIC, attributes_of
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
    _recoding,
    _safetensors,
    _xarray,
    _zarr,
)
from taria._formats._disk import Contents, Layout, Output
from taria._formats._memory import array_source
from taria._formats._native import reporting
from taria.errors import ArgumentError, FileError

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


def contents_of(a: Any) -> Contents:
    """Those of an array, of a mapping from names to arrays, or of one of xarray's objects."""
    if _xarray.is_xarray(a):
        return _xarray.read(a)
    if not isinstance(a, Mapping):
        return Contents([array_source(None, a)], {})
    for name in a:
        if not isinstance(name, str):
            raise ArgumentError(f"the name of an array must be a string, not {name!r}")
    return Contents([array_source(name, value) for name, value in a.items()], {})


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


def writer_for(path: Path, *, replace: bool) -> Callable[[Output], list[str]]:
    """A function that writes it, and says what its format could not hold."""
    suffix = path.suffix.lower()
    if suffix not in _TO_STREAM | _TO_PATH:
        raise FileError(
            f"cannot tell the format of {path} from its name",
            hint=f"end it with one of {', '.join(_TO_STREAM | _TO_PATH)}",
        )
    if path.is_dir() and not (suffix == ".zarr" and _zarr.is_replaceable(path)):
        raise FileError(f"cannot write {path}: it is a directory")
    return partial(_write, suffix, replace)


def _write(suffix: str, replace: bool, output: Output) -> list[str]:
    output, notes = _adapted(output, suffix)
    if suffix in _TO_STREAM:
        with atomic_output(output.path, replace=replace) as file:
            _TO_STREAM[suffix](output, file)
    else:
        with atomic_path(output.path, replace=replace) as draft, reporting(f"write {output.path}"):
            _TO_PATH[suffix](output, draft)
    return notes


def _adapted(output: Output, suffix: str) -> tuple[Output, list[str]]:
    """With the same values for whoever reads this format."""
    rules: list[_recoding.Rule] = []
    if "fits" in output.metadata and suffix not in _fits.SUFFIXES:
        # Tables are stored as they lay, and so were images in release 0.1.0.
        rules += [_recoding.from_offset, _recoding.from_column_offsets]
    if suffix in (*_netcdf.SUFFIXES, *_hdf5.SUFFIXES):
        rules.append(_recoding.from_dates)
    if suffix in _netcdf.SUFFIXES:
        rules.append(_recoding.from_half)
    if suffix in _TO_PATH:
        return _recoding.recoded(output, *rules), []
    output, notes = _recoding.recoded(output, *rules, _recoding.from_unsigned_mark), []
    entries = list(output.entries)
    if not ("image" in output.metadata and suffix in _pictures.FORMATS):
        entries = [entry for entry in entries if not entry.is_auxiliary]
    if left_out := [str(entry.name) for entry in output.entries[len(entries) :]]:
        notes.append(f"a {suffix} has no place for {', '.join(left_out)}")
    names = {name for entry in entries for name in attributes_of(entry.metadata)}
    if names and suffix not in _fits.SUFFIXES:
        packing = ", and packed values stay packed" * bool(names & {"scale_factor", "add_offset"})
        notes.append(f"a {suffix} has no attributes{packing}")
    return output._replace(entries=entries), notes
