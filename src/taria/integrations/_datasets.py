"""The groups of a .trz as xarray's datasets, whose variables decode only what is indexed."""

import os
import posixpath
from pathlib import Path
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray, CachingFileManager
from xarray.core import indexing

from taria._container import Empty, as_json, native
from taria._formats import UNNAMED, named_dimensions
from taria.codecs import Reader, StoredArray
from taria.errors import ArgumentError, _choices_hint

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
        self._groups = {"": reader.attributes} | reader.groups
        for name in reader:  # A name with a slash is in a group, even if none was declared.
            while (name := posixpath.dirname(name).strip("/")) not in self._groups:
                self._groups[name] = {}

    def dataset(self, group: str) -> xarray.Dataset:
        path, reader = self._checked(group), self._manager.acquire()
        variables = {
            posixpath.basename(name) or UNNAMED: self._variable(name, stored)
            for name, stored in reader.items()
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

    def _variable(self, name: str, stored: StoredArray) -> xarray.Variable:
        dimensions = named_dimensions(stored._entry)
        return xarray.Variable(
            dimensions,
            indexing.LazilyIndexedArray(_Lazy(self._manager, name, stored)),
            _presentable(stored.attributes),
            {"preferred_chunks": dict(zip(dimensions, stored.chunks, strict=True))},
        )


class _Lazy(BackendArray):  # type: ignore[misc]
    def __init__(self, manager: CachingFileManager, name: str, stored: StoredArray) -> None:
        self._manager, self._name = manager, name
        self.shape, self.dtype = stored.shape, native(stored.dtype)

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, index: tuple[Any, ...]) -> Any:
        with self._manager.acquire_context() as reader:
            return np.asarray(reader[self._name][index], self.dtype)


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
