"""HDF5 files, through h5py. A link is kept as a link, and never followed."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._container import (
    DType,
    Empty,
    Entry,
    as_json,
    attributes_of,
    label,
    parse,
    spell,
    store_attributes,
)
from taria._extras import need
from taria._files import InputFile
from taria._formats import _native
from taria._formats._disk import Contents, Layout, Output
from taria.errors import FileError

SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
_MAGIC = b"\x89HDF\r\n\x1a\n"
# The library keeps dimension scales in these. They are made again from `scales` and the like.
_OF_DIMENSIONS = ("DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS")
_OF_SCALES = ("CLASS", "NAME")
_library = partial(need, "h5py", extra="hdf5", purpose="an HDF5 file")


def is_hdf5(file: InputFile) -> bool:
    """A block of the user's may come first."""
    offsets = (0, *(1 << bits for bits in range(9, file.size.bit_length())))
    return any(file.read(offset, len(_MAGIC)) == _MAGIC for offset in offsets)


def read(file: InputFile, scratch: Path, stack: ExitStack[Any]) -> Contents:
    h5py, found = _library(), _native.Gathering(Path(file.name), scratch)
    seen: dict[Any, str] = {}

    def gather(group: Any, path: str, own: dict[str, Any]) -> None:
        own |= {"links": (links := {}), "datatypes": (datatypes := {})}
        own["ordered"] = bool(group.id.get_create_plist().get_link_creation_order())
        seen[group.id] = path
        found.add_group(path, {})  # Before its children.
        for name in group:
            link, full = group.get(name, getlink=True), posixpath.join(path, name)
            if isinstance(link, h5py.SoftLink):
                links[name] = {"soft": link.path}
            elif isinstance(link, h5py.ExternalLink):
                links[name] = {"file": link.filename, "soft": link.path}
            elif (member := group[name]).id in seen:
                links[name] = {"hard": seen[member.id]}
            elif isinstance(member, h5py.Group):
                gather(member, full, {})
            elif isinstance(member, h5py.Dataset):
                seen[member.id] = full
                _add_dataset(member, full, found)
            else:
                spelling = spell(_bare(member.dtype)) or found.refuse(full, "is a varying type")
                datatypes[name] = {
                    "dtype": spelling,
                    **_extras(member.dtype),
                    **_attributes(member),
                }
        found.add_group(path, _attributes(group) | {"hdf5": _native.without_blanks(own)})

    with _native.reporting(f"read {file.name}"):
        root = stack.enter_context(h5py.File(file.name, "r"))
        gather(root["/"], "", {"userblock": file.read(0, root.userblock_size).hex()})
    return found.contents()


@contextmanager
def _reopen(path: Path, name: str) -> Iterator[Any]:
    with _library().File(path, "r") as file:
        yield file[name]


def _add_dataset(dataset: Any, name: str, found: _native.Gathering) -> None:
    if dataset.is_virtual or dataset.external:
        found.refuse(name, "has its values in other files")
    dtype, axes = dataset.dtype, dataset.dims if dataset.shape else []
    scales = [[scale.name[1:] for scale in axis.values()] for axis in axes]
    dimensions = [
        axis.label or (posixpath.basename(own[0]) if own else None)
        for axis, own in zip(axes, scales, strict=True)
    ]
    if dataset.is_scale and dimensions == [None]:
        dimensions = [posixpath.basename(name)]
    has_fill = not dtype.hasobject and dataset.id.get_create_plist().fill_value_defined() == 2
    own = _extras(dtype) | {
        "null": dataset.shape is None,
        "most": dataset.maxshape != dataset.shape and list(dataset.maxshape),
        "scale": dataset.is_scale and [as_json(dataset.attrs.get("NAME", ""))],
        "scales": any(scales) and scales,
        "labels": any(axis.label for axis in axes) and [axis.label for axis in axes],
        "fill": has_fill and np.array(dataset.fillvalue, dtype).tobytes().hex(),
    }
    level = dataset.compression_opts if dataset.compression == "gzip" else 4
    metadata = _attributes(dataset) | {
        "dimensions": any(dimensions) and dimensions,
        "chunks": dataset.chunks and list(dataset.chunks),
        "deflate": dataset.compression and level,
        "shuffle": dataset.shuffle,
        "fletcher32": dataset.fletcher32,
        "hdf5": _native.without_blanks(own),
    }
    if dtype.hasobject and "encoding" in own:
        strings = dataset.asstr("utf-8", "surrogateescape")[...] if dataset.size else []
        shape = (0,) if dataset.shape is None else dataset.shape
        found.add_strings(name, np.array(strings, object).reshape(shape), metadata)
        return
    if dtype.hasobject or dtype.subdtype:
        found.refuse(name, "has references, or values that are themselves arrays")
    found.add_array(
        name,
        dataset,
        Layout((0,) if dataset.shape is None else dataset.shape, _bare(dtype)),
        metadata,
        reopen=partial(_reopen, found.path.absolute(), name),
        fills=[dataset.fillvalue] if has_fill and dtype.kind in "iuf" and dataset.fillvalue else [],
        why_exact="coordinates" * dataset.is_scale,
    )


def _bare(dtype: DType) -> DType:
    return np.lib.format.drop_metadata(dtype)


def _extras(dtype: DType) -> dict[str, Any]:
    """What h5py hangs on a dtype."""
    h5py = _library()
    if text := h5py.check_string_dtype(dtype):
        return {"encoding": text.encoding}
    members = h5py.check_enum_dtype(dtype) or {}
    return {"enum": {key: int(n) for key, n in members.items()}} if members else {}


def _attributes(owner: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, _library().Empty):
            return Empty(_bare(value.dtype))
        return (
            value if isinstance(value, str) else np.asarray(value, _bare(np.asarray(value).dtype))
        )

    hidden = _OF_DIMENSIONS + _OF_SCALES * getattr(owner, "is_scale", False)
    names = [name for name in owner.attrs if name not in hidden]
    try:
        return store_attributes({name: plain(owner.attrs[name]) for name in names})
    except FileError as error:
        raise FileError(f"in {owner.name!r}, {error.message}") from None


def write(output: Output, draft: Path) -> None:
    h5py, tree = _library(), _native.tree_of(output)
    own = {path: metadata.get("hdf5", {}) for path, metadata in tree.items()}
    userblock = bytes.fromhex(own[""].get("userblock", ""))
    # Before 1.8, an attribute could not be over 64 KiB.
    options = {"libver": ("v108", "latest"), "userblock_size": len(userblock)}
    with h5py.File(draft, "x", track_order=own[""].get("ordered"), **options) as file:
        members = {"": file["/"]}
        for path, metadata in tree.items():
            if path:
                members[path] = file.create_group(path, track_order=own[path].get("ordered"))
            _set_attributes(members[path], metadata)
        for entry in output.entries:
            dataset = members[_native.name_of(entry)] = _create_dataset(file, entry)
            _native.fill(dataset, entry, output, dataset.chunks, text=_encoded)
        for entry in output.entries:
            _name_axes(entry, members)
        for path in tree:  # Last, and by one step each, so that nothing is made through a link.
            _add_links(members[path], own[path], members, output.path)
    with draft.open("r+b") as start:
        start.write(userblock)


def _create_dataset(file: Any, entry: Entry) -> Any:
    name, metadata, own = _native.name_of(entry), entry.metadata, entry.metadata.get("hdf5", {})
    dtype = _dressed(entry.dtype, own)
    if entry.dtype.type.__module__ == "ml_dtypes" or entry.dtype.kind in "mM":
        raise FileError(
            f"{label(entry.name)} has the dtype {entry.dtype}, which HDF5 cannot hold",
            hint="write a .npz",
        )
    options: dict[str, Any] = {"shape": None if own.get("null") else entry.shape}
    if chunks := _native.chunks_of(entry):
        # A chunk may be larger than the array only along an axis that can grow.
        most = [None if chunk > n else n for chunk, n in zip(chunks, entry.shape, strict=True)]
        options |= {
            "chunks": chunks,
            "maxshape": tuple(own.get("most") or most),
            "compression": metadata.get("deflate"),
            "shuffle": metadata.get("shuffle"),
            "fletcher32": metadata.get("fletcher32"),
        }
    if "fill" in own:
        options["fillvalue"] = np.frombuffer(bytes.fromhex(own["fill"]), entry.dtype)[0]
    dataset = file.create_dataset(name, dtype=dtype, **options)
    _set_attributes(dataset, metadata)
    if "scale" in own:
        dataset.make_scale(*own["scale"])
    return dataset


def _dressed(dtype: DType, own: dict[str, Any]) -> Any:
    h5py = _library()
    if dtype.kind in "SU":
        is_fixed = dtype.kind == "S"
        encoding = own.get("encoding", "ascii" if is_fixed else "utf-8")
        return h5py.string_dtype(encoding, dtype.itemsize if is_fixed else None)
    return h5py.enum_dtype(own["enum"], dtype) if "enum" in own else dtype


def _name_axes(entry: Entry, members: dict[str, Any]) -> None:
    dataset, own = members[_native.name_of(entry)], entry.metadata.get("hdf5", {})
    is_foreign = "scales" not in own and not dataset.is_scale
    for axis, name in enumerate(own.get("labels") or (entry.dimensions if is_foreign else ())):
        if name:
            dataset.dims[axis].label = name
    for axis, paths in enumerate(own.get("scales", ())):
        for path in paths:
            dataset.dims[axis].attach_scale(members[path])


def _add_links(group: Any, own: dict[str, Any], members: dict[str, Any], file: Path) -> None:
    h5py = _library()
    for name, fields in (own.get("datatypes", {}) | own.get("links", {})).items():
        if len(_native.check_name(name, file)) > 1:
            raise FileError(f"the name of the link {name[:80]!r} has a slash")
        if "dtype" in fields:
            group[name] = _dressed(parse(fields["dtype"]), fields)
            _set_attributes(group[name], fields)
        elif "hard" in fields:
            group[name] = members[fields["hard"]]
        elif "file" in fields:
            group[name] = h5py.ExternalLink(fields["file"], fields["soft"])
        else:
            group[name] = h5py.SoftLink(fields["soft"])


def _set_attributes(owner: Any, metadata: dict[str, Any]) -> None:
    h5py = _library()
    for name, value in attributes_of(metadata).items():
        if isinstance(value, Empty):
            owner.attrs[name] = h5py.Empty(value.dtype)
        elif (array := _native.as_array(value)).dtype.kind == "O":
            owner.attrs.create(name, _encoded(array), dtype=h5py.string_dtype())
        else:
            owner.attrs[name] = array


def _encoded(strings: NDArray[Any]) -> NDArray[Any]:
    """Bytes that were not UTF-8 come back as they were."""
    encoded = [text.encode(errors="surrogateescape") for text in strings.flat]
    return np.array(encoded, object).reshape(strings.shape)
