"""The groups of a .trz as xarray's datasets, whose variables decode only what is indexed."""

import os
import posixpath
from pathlib import Path
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray, CachingFileManager
from xarray.core import indexing

from taria._container import Empty, as_json, group_paths, native
from taria._formats import UNNAMED, name_of, named_dimensions
from taria.codecs import Reader, StoredArray
from taria.errors import ArgumentError, StreamError, _choices_hint

_FOR_READER = ("model", "weights", "target", "max_bytes")


class Store:
    """Its manager opens the file again after a close, or in another process."""

    def __init__(self, source: Any, options: dict[str, Any]) -> None:
        is_path = isinstance(source, str | os.PathLike)
        if is_path:
            source = str(Path(source).expanduser().absolute())
        else:
            source = source.read() if hasattr(source, "read") else bytes(source)
        own = {key: value for key, value in options.items() if key in _FOR_READER}
        self._manager = CachingFileManager(_open, source, mode="r", kwargs=own)
        self._decoding = {key: value for key, value in options.items() if key not in own}
        self._encoding = {"source": source} if is_path else {}
        reader = self._manager.acquire()
        declared = {"": reader.attributes} | reader.groups
        try:  # A name with a slash is in a group, even if none was declared.
            paths = group_paths([*declared, *(posixpath.dirname(n).strip("/") for n in reader)])
        except ValueError as error:
            raise StreamError(f"the file cannot be opened as a tree: {error}") from None
        self._groups = {path: declared.get(path, {}) for path in paths}

    def dataset(self, group: str) -> xarray.Dataset:
        path, reader = self._checked(group), self._manager.acquire()
        auxiliary = reader.auxiliary if "xarray" in reader._archive.metadata else {}
        variables = {
            posixpath.basename(name_of(stored._entry)) or UNNAMED: self._variable(stored)
            for name, stored in {**reader, **auxiliary}.items()
            if posixpath.dirname(name).strip("/") == path
        }
        # Coordinates stay lazy too: xarray makes its indexes afterwards.
        own = {name: each for name, each in variables.items() if name in each.dims}
        encoded = xarray.Dataset(
            {name: each for name, each in variables.items() if name not in own},
            xarray.Coordinates(own, indexes={}),
            _presentable(self._groups[path]),
        )
        dataset = xarray.decode_cf(encoded, **self._decoding)
        coordinates = {posixpath.split(name) for name in auxiliary}
        dataset = dataset.set_coords([n for n in dataset.data_vars if (path, n) in coordinates])
        dataset.encoding |= self._encoding
        dataset.set_close(self._manager.close)
        return dataset

    def datasets(self, group: str) -> dict[str, xarray.Dataset]:
        top = f"/{self._checked(group)}".rstrip("/")
        return {
            f"/{path}".removeprefix(top) or "/": self.dataset(path)
            for path in self._groups
            if f"/{path}/".startswith(f"{top}/")
        }

    def _checked(self, group: str) -> str:
        if (path := group.strip("/")) not in self._groups:
            known = (f"/{each}" for each in self._groups)
            raise ArgumentError(f"there is no group {group!r}", hint=_choices_hint(group, known))
        return path

    def _variable(self, stored: StoredArray) -> xarray.Variable:
        dimensions = named_dimensions(stored._entry)
        return xarray.Variable(
            dimensions,
            indexing.LazilyIndexedArray(_Lazy(self._manager, stored)),
            _presentable(stored.attributes),
            {"preferred_chunks": dict(zip(dimensions, stored.chunks, strict=True))},
        )


class _Lazy(BackendArray):  # type: ignore[misc]
    def __init__(self, manager: CachingFileManager, stored: StoredArray) -> None:
        self._manager, self._position = manager, stored._position
        self.shape, self.dtype = stored.shape, native(stored.dtype)

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, index: tuple[Any, ...]) -> Any:
        with self._manager.acquire_context() as reader:
            return np.asarray(StoredArray(reader, self._position)[index], self.dtype)


def _open(source: Any, *, mode: str, **options: Any) -> Reader:
    """A manager that was pickled passes a mode, whether or not it was given one."""
    return Reader(source, **options)


def _presentable(attributes: dict[str, Any]) -> dict[str, Any]:
    """As xarray's other engines give them: text as str, and one number as a scalar."""

    def plain(name: str, value: Any) -> Any:
        if isinstance(value, Empty):
            return np.empty(0, value.dtype)
        if isinstance(value, np.ndarray) and value.shape == (1,):
            value = value[0]
        is_text = isinstance(value, bytes | np.ndarray) and np.asarray(value).dtype.kind in "SO"
        return as_json(value) if is_text and name != "_FillValue" else value

    return {name: plain(name, value) for name, value in attributes.items()}
