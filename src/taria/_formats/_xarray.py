"""xarray's objects, with their dimensions, attributes and coordinates."""

import posixpath
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from taria._container import spell, store_attributes
from taria._formats._conventions import missing_values
from taria._formats._disk import Contents
from taria._formats._geometry import COORDINATES, Variable, find_geometry
from taria._formats._memory import array_source
from taria._formats._native import UNNAMED, without_blanks
from taria._formats._source import Source
from taria.errors import ArgumentError, TariaError


def is_xarray(value: Any) -> bool:
    xarray = sys.modules.get("xarray")
    kinds = [getattr(xarray, name, ()) for name in ("DataArray", "Dataset", "DataTree")]
    return isinstance(value, tuple(kinds))


def read(value: Any) -> Contents:
    """A DataArray is the unnamed array. Coordinates are auxiliary ones."""
    xarray = sys.modules["xarray"]
    if isinstance(value, xarray.DataArray):
        name = UNNAMED if value.name is None or value.name in value.coords else str(value.name)
        source = _source(None, value.variable, value.coords)
        named = replace(source, metadata=source.metadata | {"name": name})
        return Contents([named, *_coordinates(value.coords, "")], {"xarray": True})
    datasets = {"": value}
    if not isinstance(value, xarray.Dataset):
        datasets = {
            path.strip("."): node.to_dataset(inherit=False)
            for path, node in value.subtree_with_keys
        }
    sources, variables = [], []
    coordinates: list[Source] = []
    for group, dataset in datasets.items():
        coordinates += _coordinates(dataset.coords, group)
        for name, each in dataset.variables.items():
            if name in dataset.data_vars and not isinstance(name, str):
                raise ArgumentError(f"the name of an array must be a string, not {name!r}")
            path = posixpath.join(group, str(name))
            variables.append(
                Variable(path, each.ndim, each.dims, _text_keys(each.encoding | each.attrs))
            )
            if name in dataset.data_vars:
                sources.append(_source(path, each, dataset.coords))
    attributes = {path: _storable(each.attrs, "the dataset") for path, each in datasets.items()}
    geometry = find_geometry(variables, attributes)
    sources = [replace(each, why_exact=geometry.get(each.name or "", "")) for each in sources]
    groups = {path: store_attributes(each) for path, each in attributes.items()}
    metadata = groups.pop("") | {"groups": groups, "xarray": True}
    return Contents([*sources, *coordinates], without_blanks(metadata))


def _source(name: str | None, variable: Any, coordinates: Mapping[Any, Any]) -> Source:
    source, attributes = array_source(name, variable), _storable(variable.attrs, repr(name))
    # As the CF conventions name them, for other formats.
    own = [
        str(key)
        for key, each in coordinates.items()
        if key not in each.dims and set(each.dims) <= set(variable.dims)
    ]
    if own and "coordinates" not in attributes:
        attributes["coordinates"] = " ".join(own)
    metadata = store_attributes(attributes) | {"dimensions": list(map(str, variable.dims))}
    missing = missing_values(attributes, source.dtype, ())
    return replace(source, missing=missing, metadata=without_blanks(metadata))


def _coordinates(coordinates: Any, group: str) -> Iterator[Source]:
    for name, variable in coordinates.variables.items():
        if getattr(variable, "level_names", None) and variable.dims == (name,):
            continue  # A MultiIndex. Its levels are coordinates of their own.
        plain, more = _with_plain_dtype(variable)
        if plain is None:
            warnings.warn(
                f"the coordinate {name!r} is left out: a .trz cannot hold its values", stacklevel=6
            )
            continue
        source = _source(posixpath.join(group, str(name)), plain, {})
        metadata = source.metadata | more | {"auxiliary": True}
        yield replace(source, why_exact=COORDINATES, metadata=metadata)


def _with_plain_dtype(variable: Any) -> tuple[Any, dict[str, Any]]:
    """Or None. Strings get a fixed length, and cftime's dates become numbers with units."""
    xarray, variable = sys.modules["xarray"], variable.to_base_variable()
    if isinstance(variable.dtype, np.dtype) and spell(variable.dtype):
        return variable, {}
    values = np.asarray(variable.values, object)
    if all(isinstance(each, str) for each in values.flat):
        return variable.copy(data=values.astype(str)), {"strings": "variable"}
    if hasattr(values.flat[0], "calendar"):
        return xarray.coders.CFDatetimeCoder().encode(variable), {}
    return None, {}


def _text_keys(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key): value for key, value in attributes.items()}


def _storable(attributes: Mapping[Any, Any], owner: str) -> dict[str, Any]:
    """xarray allows any object as an attribute."""
    kept = {}
    for key, value in _text_keys(attributes).items():
        is_array = isinstance(value, list | tuple) and any(isinstance(v, np.generic) for v in value)
        try:
            kept[key] = np.array(value) if is_array else value
            store_attributes({key: kept[key]})
        except (TariaError, TypeError, ValueError):
            kept[key] = str(value)
            warnings.warn(f"the attribute {key!r} of {owner} is kept only as text", stacklevel=5)
    return kept
