"""Values that h5py gives as objects, to and from plain arrays.

The first array has the values' shape. In it a reference is the path of its target, and a value of
varying length is its length. The contents of those follow, as an array for each such member.
"""

import io
import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from taria._formats import _ragged
from taria._formats._hdf5._types import Description, check_size, in_memory, library
from taria._formats._ragged import Array


def flatten(values: Array, type: Description, root: Any, paths: Mapping[Any, str]) -> list[Array]:
    """`paths` has the path of each object in the file `root`, by its identifier."""
    match type:
        case _ if not values.dtype.hasobject:
            return [values]
        case ["array", _, base]:
            return flatten(values, base, root, paths)
        case ["compound", _, members]:
            parts = {name: flatten(values[name], each, root, paths) for name, _, each in members}
            fields = [(k, own[0].dtype, own[0].shape[values.ndim :]) for k, own in parts.items()]
            records = np.zeros(values.shape, fields)
            for name, own in parts.items():
                records[name] = own[0]
            return [records, *(each for own in parts.values() for each in own[1:])]
        case ["vlen", base]:
            lengths, contents = _ragged.split(values, dtype := in_memory(base).dtype)
            if dtype.kind in "iufc" and not dtype.isnative and _mislabels_byte_order():
                contents = contents.byteswap()
            _check_strings(contents, base)
            return [lengths, *flatten(contents, base, root, paths)]
        case ["string", *_]:
            lengths = np.array([len(text) for text in values.flat], "<i8").reshape(values.shape)
            return [lengths, np.frombuffer(b"".join(values.flat), np.uint8)]
    targets = [_target(reference, root, paths).encode() for reference in values.flat]
    return [np.array(targets, "S").reshape(values.shape)]


def restore(first: Array, rest: Iterator[Array], type: Description, root: Any) -> Array:
    check_size(dtype := in_memory(type).dtype, first.dtype)
    match type:
        case _ if not dtype.hasobject:
            return first
        case ["array", _, base]:
            return restore(first, rest, base, root)
        case ["compound", _, members]:
            records = np.zeros(first.shape, dtype)
            for name, _, each in members:
                records[name] = restore(first[name], rest, each, root)
            return records
        case ["vlen", base]:
            return _ragged.join(first, restore(next(rest), rest, base, root))
        case ["string", *_]:
            items = [row.tobytes() for row in _ragged.join(first, next(rest)).flat]
        case _:
            items = [_reference(text.decode(), root, is_region=type[1]) for text in first.flat]
    return np.array(items, object).reshape(first.shape)


def _check_strings(values: Array, type: Description) -> None:
    """h5py converts the strings in a row, which would put a NUL over the last byte of these."""
    match type:
        case ["array", _, base]:
            _check_strings(values, base)
        case ["compound", _, members] if values.dtype.names:
            for name, _, each in members:
                _check_strings(values[name], each)
        case ["string", int(size), pad, _] if pad == library().h5t.STR_NULLTERM:
            if (np.strings.str_len(values) == size).any():
                raise ValueError("it has rows of strings with no room for their closing NUL")


@cache
def _mislabels_byte_order() -> bool:
    """h5py gives a row of swapped numbers as it lies, and calls it native."""
    with library().File(io.BytesIO(), "w") as file:
        rows = file.create_dataset(
            "rows", (1,), library().vlen_dtype(np.dtype("i2").newbyteorder())
        )
        rows[0] = [1, 2]
        return bool(rows[0][0] != 1)


def target_of(reference: Any, root: Any) -> Any:
    """The identifier of the object, or None if there is none."""
    try:
        return library().h5r.dereference(reference, root.id)
    except (KeyError, OSError, RuntimeError, ValueError):
        return None


def _target(reference: Any, root: Any, paths: Mapping[Any, str]) -> str:
    """A path, and for a region a space and its selection. A null reference is empty."""
    h5r, h5s = library().h5r, library().h5s
    if not reference:
        return ""
    if (target := target_of(reference, root)) not in paths:
        raise ValueError("it refers to an object that no path leads to")
    if not isinstance(reference, h5r.RegionReference):
        return f"/{paths[target]}"
    space = h5r.get_region(reference, root.id)
    kind, corners = space.get_select_type(), []
    if kind == h5s.SEL_POINTS:
        corners = space.get_select_elem_pointlist().tolist()
    elif kind == h5s.SEL_HYPERSLABS:
        corners = space.get_select_hyper_blocklist().tolist()
    return f"/{paths[target]} {json.dumps([kind, corners], separators=(',', ':'))}"


def _reference(text: str, root: Any, *, is_region: bool) -> Any:
    h5py, h5s = library(), library().h5s
    if not text:
        return h5py.RegionReference() if is_region else h5py.Reference()
    if not is_region:
        return root[text].ref
    path, _, selection = text.rpartition(" ")
    (kind, corners), dataset = json.loads(selection), root[path]
    space = dataset.id.get_space()
    if kind != h5s.SEL_ALL:
        space.select_none()
    if kind == h5s.SEL_POINTS:
        space.select_elements(corners)
    for low, high in corners if kind == h5s.SEL_HYPERSLABS else ():
        block = tuple(np.subtract(high, low) + 1)
        space.select_hyperslab(tuple(low), (1,) * len(low), block=block, op=h5s.SELECT_OR)
    return h5py.h5r.create(dataset.id, b".", h5py.h5r.DATASET_REGION, space)
