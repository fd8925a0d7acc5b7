"""Random crops of a user's files."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._codecs import Geometry, Range, padded, range_of, to_unit
from taria._formats import hold_out, is_image, read_sample
from taria.errors import ArgumentError

_CACHED_BYTES = 2 << 30  # Files beyond this are opened again for each crop.


@dataclass(frozen=True)
class _Item:
    path: Path
    shape: tuple[int, ...]
    extent: Range
    cached: NDArray[Any] | None


class Dataset:
    """Reading it checks every file, so that none fails in the middle of a run."""

    def __init__(self, items: Sequence[_Item], geometry: Geometry) -> None:
        self._items, self._geometry = items, geometry

    @classmethod
    def read(cls, paths: Sequence[Path], geometry: Geometry) -> "Dataset":
        items, room = [], _CACHED_BYTES
        for path in paths:
            values = read_sample(path)
            geometry.check(values.shape, values.dtype, str(path))
            if is_image(path) and values.ndim == 3 and geometry.channels != 3:
                raise ArgumentError(f"{path} is in colour, and the model takes no three channels")
            cached = np.array(values) if values.nbytes <= room else None
            room -= 0 if cached is None else cached.nbytes
            items.append(_Item(path, values.shape, range_of(values, str(path)), cached))
        return cls(items, geometry)

    def __len__(self) -> int:
        return len(self._items)

    @property
    def fingerprint(self) -> str:
        facts = [(item.path.name, item.shape, item.extent) for item in self._items]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def split(self, share: float, rng: np.random.Generator) -> tuple["Dataset", "Dataset"]:
        training, validation = hold_out(self._items, share, rng)
        return Dataset(training, self._geometry), Dataset(validation, self._geometry)

    def crops(self, count: int, sizes: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
        chosen = (self._items[number] for number in rng.integers(len(self), size=count))
        return np.stack([self._crop(item, sizes, rng) for item in chosen])

    def _crop(self, item: _Item, sizes: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
        values = read_sample(item.path) if item.cached is None else item.cached
        axes = self._geometry.axes(item.shape)
        sample = values[tuple(rng.integers(size) for size in item.shape[: axes.start])]
        corner = rng.integers(np.maximum(np.subtract(item.shape[axes], sizes), 0) + 1)
        crop = sample[tuple(map(slice, corner, corner + sizes))]
        if is_image(item.path) and rng.random() < 0.5:
            crop = crop[:, ::-1]
        return padded(to_unit(crop, item.extent, self._geometry), sizes)
