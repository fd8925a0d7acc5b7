"""NetCDF files, classic and HDF5-based, through netCDF4."""

import posixpath
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from taria._container import (
    Empty,
    Entry,
    as_json,
    attributes_of,
    label,
    native,
    parse,
    spell,
    store_attributes,
)
from taria._extras import need
from taria._files import InputFile
from taria._formats import _hdf5, _native
from taria._formats._disk import Contents, Layout, Output
from taria.errors import FileError

MAGICS = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
SUFFIXES = (".nc", ".nc4", ".netcdf", ".cdf")
_MARKS = (b"_NCProperties", b"_Netcdf4Dimid", b"_nc3_strict")
_COMPRESSORS = ("zlib", "zstd", "bzip2", "szip", "blosc")
_library = partial(need, "netCDF4", extra="netcdf", purpose="a NetCDF file")
_lock = threading.Lock()  # The library is not safe from several threads, which a worker has.


def is_netcdf(file: InputFile) -> bool:
    """A NetCDF-4 file is also an HDF5 file, so its name decides, or else the library's marks."""
    suffix, start = Path(file.name).suffix.lower(), file.read(0, 1 << 20)
    if start.startswith(MAGICS) or suffix in SUFFIXES:
        return True
    return suffix not in _hdf5.SUFFIXES and any(mark in start for mark in _MARKS)


def read(file: InputFile, scratch: Path, stack: ExitStack[Any]) -> Contents:
    found = _native.Gathering(Path(file.name), scratch)
    with _native.reporting(f"read {file.name}"):
        dataset = stack.enter_context(_open(found.path))
        _gather(dataset, "", found)
        # Past the end of a classic file, the library reads zeros.
        if dataset.data_model.startswith("NETCDF3") and file.size < _least_size(dataset):
            raise FileError(f"{file.name} is truncated: its variables do not fit in it")
    return found.contents()


def _open(path: Path) -> Any:
    library = _library()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*skipping")  # It would leave out what it cannot read.
        dataset = library.Dataset(path.absolute())  # A relative path might pass for a URL.
    dataset.set_auto_maskandscale(False)
    dataset.set_auto_chartostring(False)
    return dataset


@contextmanager
def _reopen(path: Path, name: str) -> Iterator[Any]:
    with _lock, _open(path) as dataset:
        yield dataset[name]


def _gather(group: Any, path: str, found: _native.Gathering) -> None:
    own = {
        "model": not path and group.data_model,
        "sizes": {name: len(each) for name, each in group.dimensions.items()},
        "unlimited": [name for name, each in group.dimensions.items() if each.isunlimited()],
        "compounds": {name: spell(each.dtype) for name, each in group.cmptypes.items()},
        "enums": {
            name: [spell(each.dtype), {key: int(n) for key, n in each.enum_dict.items()}]
            for name, each in group.enumtypes.items()
        },
    }
    found.add_group(path, _attributes(group) | {"netcdf": _native.without_blanks(own)})
    for name, variable in group.variables.items():
        _add_variable(variable, posixpath.join(path, name), found)
    for name, child in group.groups.items():
        _gather(child, posixpath.join(path, name), found)


def _add_variable(variable: Any, name: str, found: _native.Gathering) -> None:
    library, filters, chunks = _library(), variable.filters() or {}, variable.chunking()
    metadata = _attributes(variable) | {
        "dimensions": list(variable.dimensions),
        "chunks": isinstance(chunks, list) and chunks,
        "deflate": any(map(filters.get, _COMPRESSORS)) and min(filters["complevel"] or 4, 9),
        "shuffle": filters.get("shuffle"),
        "fletcher32": filters.get("fletcher32"),
    }
    if variable.dtype is str:
        found.add_strings(name, variable[...], metadata)
        return
    if isinstance(variable.datatype, library.VLType):
        found.refuse(name, "has values of varying length")
    if not isinstance(variable.datatype, np.dtype):
        metadata["netcdf"] = {"type": variable.datatype.name}
    dtype = variable.dtype
    # What was never written holds the library's own fill value.
    has_default = "_FillValue" not in variable.ncattrs() and dtype.kind in "iuf"
    fills = [library.default_fillvals[dtype.str[1:]]] if has_default else []
    reopen = partial(_reopen, found.path.absolute(), name)
    found.add_array(
        name, variable, Layout(variable.shape, dtype), metadata, reopen=reopen, fills=fills
    )


def _attributes(owner: Any) -> dict[str, Any]:
    return store_attributes({name: owner.getncattr(name) for name in owner.ncattrs()})


def _least_size(dataset: Any) -> int:
    """Of a classic file, but for padding."""
    owners = [dataset, *dataset.variables.values()]
    values = [(name, owner.getncattr(name)) for owner in owners for name in owner.ncattrs()]
    return (
        32
        + sum(8 + len(name) for name in dataset.dimensions)
        + sum(12 + len(n) + (len(v) if isinstance(v, str | bytes) else v.nbytes) for n, v in values)
        + sum(28 + len(v.name) + 4 * v.ndim + int(v.size) * v.dtype.itemsize for v in owners[1:])
    )


def write(output: Output, draft: Path) -> None:
    tree = _native.tree_of(output)
    model = output.metadata.get("netcdf", {}).get("model", "NETCDF4")
    with _library().Dataset(draft, "x", format=model) as dataset:
        if model.startswith("NETCDF3"):
            dataset.set_fill_off()  # Or all would be written twice.
        groups = {"": dataset}
        for path, metadata in tree.items():
            parent, name = posixpath.split(path)
            groups[path] = groups[parent].createGroup(name) if path else dataset
            _define_group(groups[path], metadata)
        # A classic file is rewritten for each definition that follows data.
        variables = [_define_variable(groups, entry) for entry in output.entries]
        for variable, entry in zip(variables, output.entries, strict=True):
            chunks = _native.chunks_of(entry)
            _native.fill(variable, entry, output, chunks, text=lambda text: text.astype(object))


def _define_group(group: Any, metadata: dict[str, Any]) -> None:
    own = metadata.get("netcdf", {})
    for name, size in own.get("sizes", {}).items():
        group.createDimension(name, None if name in own.get("unlimited", ()) else size)
    for name, spelling in own.get("compounds", {}).items():
        group.createCompoundType(parse(spelling), name)
    for name, (spelling, members) in own.get("enums", {}).items():
        group.createEnumType(parse(spelling), name, members)
    _set_attributes(group, attributes_of(metadata))


def _define_variable(groups: dict[str, Any], entry: Entry) -> Any:
    path, name = posixpath.split(_native.name_of(entry))
    group, metadata, attributes = groups[path], entry.metadata, attributes_of(entry.metadata)
    dimensions = _native.named_dimensions(entry)
    for dimension, size in zip(dimensions, entry.shape, strict=True):
        known = _inherited(group, "dimensions", dimension)
        if known is None or not (known.isunlimited() or len(known) == size):
            group.createDimension(dimension, size)
    chunks = _native.chunks_of(entry)
    if chunks and not any(_inherited(group, "dimensions", d).isunlimited() for d in dimensions):
        chunks = tuple(map(min, chunks, entry.shape))
    datatype = _datatype(group, entry)
    if entry.dtype.kind == "b":
        attributes["dtype"] = "bool"  # As xarray marks them.
    is_big = isinstance(datatype, np.dtype) and datatype.str[0] == ">"
    variable = group.createVariable(
        name,
        datatype,
        dimensions,
        compression="zlib" if metadata.get("deflate") and datatype is not str else None,
        complevel=metadata.get("deflate", 0),
        shuffle=metadata.get("shuffle", False),
        fletcher32=metadata.get("fletcher32", False),
        chunksizes=chunks,
        endian="big" if is_big else "native",
        fill_value=attributes.pop("_FillValue", None),
    )
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    _set_attributes(variable, attributes)
    return variable


def _datatype(group: Any, entry: Entry) -> Any:
    dtype = entry.dtype
    if name := entry.metadata.get("netcdf", {}).get("type"):
        return _inherited(group, "cmptypes" if dtype.names else "enumtypes", name)
    if dtype.kind in "Ub":
        return str if dtype.kind == "U" else np.dtype(np.int8)
    if dtype.kind in "iu" or native(dtype) in (np.float32, np.float64, np.dtype("S1")):
        return dtype
    raise FileError(
        f"{label(entry.name)} has the dtype {dtype}, which NetCDF cannot hold",
        hint="write a .h5 or a .npz",
    )


def _inherited(group: Any, table: str, name: str) -> Any:
    while group is not None and name not in getattr(group, table):
        group = group.parent
    return None if group is None else getattr(group, table)[name]


def _set_attributes(owner: Any, attributes: dict[str, Any]) -> None:
    def held(value: Any) -> Any:
        if isinstance(value, Empty):
            return np.empty(0, value.dtype) if value.dtype.kind in "iuf" else ""
        array = _native.as_array(value)
        if array.dtype.kind in "OS":
            return array.item() if array.size == 1 else as_json(array.reshape(-1))
        return array.astype(np.int8) if array.dtype == bool else array.reshape(-1)

    owner.setncatts({name: held(value) for name, value in attributes.items()})
