"""NetCDF's attributes. Other formats see their values, and `details` holds the rest for this one.

The details of an attribute, each present only if it is needed:

    type     "string", for a single one; or the path of a compound or enum type.
    bytes    In hexadecimal, if the value does not tell them all. For strings, a list.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from taria._container import Empty, native, store_attributes
from taria._formats import _native
from taria._formats._netcdf import _library
from taria._formats._netcdf._library import CHAR, NUMBERS, STRING, Strings
from taria._formats._text import to_bytes, to_text

_TYPES = {np.dtype(spelling): type for type, spelling in NUMBERS.items()}


def read_attributes(owner: Any, types: Mapping[int, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys that all formats share, and NetCDF's own. `types` has each user type's path."""
    values, details = {}, {}
    for name in owner.ncattrs():
        (type, stored), own = _library.get_attribute(owner, name), {}
        if type in NUMBERS:
            numbers = np.frombuffer(stored, NUMBERS[type])  # type: ignore[arg-type]
            values[name] = numbers[0] if len(numbers) == 1 else numbers
            continue
        if type not in (CHAR, STRING):
            try:
                values[name] = owner.getncattr(name)
            except KeyError:
                raise ValueError(f"its attribute {name!r} is opaque or varies in length") from None
        if type == CHAR:
            assert isinstance(stored, bytes)
            is_fill = name == "_FillValue"  # A value of its variable, and not text.
            values[name] = stored if is_fill else _text_or_bytes(stored.replace(b"\0", b""))
        elif type == STRING:
            texts = [to_text(each or b"") for each in stored]  # type: ignore[arg-type]
            values[name] = texts[0] if len(texts) == 1 else texts
        usual_type, usual = (None, None) if type in types else _as_stored(values[name])
        if usual_type != type:
            own["type"] = types.get(type, "string")
        if stored != ([usual] if (type, usual_type) == (STRING, CHAR) else usual):
            own["bytes"] = _each(bytes.hex, stored)
        details[name] = own
    return store_attributes(values), {"details": _native.without_blanks(details)}


def write_attributes(
    owner: Any, attributes: dict[str, Any], own: Any, types: Mapping[str, Any]
) -> None:
    """`types` are netCDF4's user types, by path."""
    for name, value in attributes.items():
        details = own.get("details", {}).get(name, {})
        named = details.get("type")
        if named not in (None, "string"):
            type = _fixed_size_type(types[named])
            _library.put_attribute(owner, name, type, bytes.fromhex(details["bytes"]))
        elif isinstance(value, np.ndarray | np.void) and value.dtype.names:
            owner.setncattr(name, value)  # Release 0.1.0 left netCDF4 to find the compound type.
        else:
            type, stored = _as_stored(value)
            if named and type != STRING:
                type, stored = STRING, [stored] if type == CHAR else []  # type: ignore[list-item]
            if "bytes" in details:
                stored = _each(bytes.fromhex, details["bytes"])
            _library.put_attribute(owner, name, type, stored)


def _fixed_size_type(type: Any) -> int:
    if isinstance(type, _library.library().VLType):  # The library would take bytes for pointers.
        raise ValueError("an attribute varies in length")
    return int(type._nc_type)


def _as_stored(value: Any) -> tuple[int, bytes | Strings]:
    """The type and the contents that a value gets if nothing more is known of it."""
    if isinstance(value, str):
        return CHAR, to_bytes(value)
    if isinstance(value, Empty):
        value = np.empty(0, value.dtype) if value.dtype.kind in "iuf" else ""
    array = _native.as_array(value)
    if array.dtype.kind in "OS":
        strings: Any = [to_bytes(each) for each in array.flat]
        return (CHAR, strings[0]) if len(strings) == 1 else (STRING, strings)
    dtype = np.dtype({"b1": "i1", "f2": "f4"}.get(array.dtype.str[1:], native(array.dtype)))
    if dtype not in _TYPES:
        raise ValueError(f"NetCDF has no type for an attribute of {dtype}")
    return _TYPES[dtype], array.astype(dtype).tobytes()


def _text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _each(convert: Any, value: Any) -> Any:
    if isinstance(value, list):
        return [None if each is None else convert(each) for each in value]
    return convert(value)
