"""The images and arrays in a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from taria._files import PathLike, read_bytes
from taria._formats._npy import map_array
from taria._formats._signs import IMAGE_FORMATS
from taria.errors import FileError

_SUFFIXES = (*IMAGE_FORMATS, ".npy")
_Item = TypeVar("_Item")


def find_samples(data: PathLike) -> list[Path]:
    """One file, or those at any depth of a folder. Hidden ones and other kinds are passed over."""
    root = Path(data)
    if not root.is_dir():
        if root.suffix.lower() not in _SUFFIXES:
            read_bytes(root)  # It says so if there is no such file.
            raise FileError(f"{root} is not a folder, nor a {', '.join(_SUFFIXES)} file")
        return [root]
    paths = [
        path
        for path in sorted(root.rglob("*"))
        if path.suffix.lower() in _SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    ]
    if not paths:
        raise FileError(f"{root} holds no {', '.join(_SUFFIXES)} file")
    return paths


def hold_out(
    items: Sequence[_Item], share: float, rng: "np.random.Generator"
) -> tuple[list[_Item], list[_Item]]:
    """For training and for validation. With a share of 0, or one item, both are the whole."""
    held = min(max(round(share * len(items)), share > 0), len(items) - 1)
    shuffled = [items[number] for number in rng.permutation(len(items))]
    return shuffled[held:], shuffled[:held] or shuffled


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_FORMATS


def read_sample(path: Path) -> NDArray[Any]:
    """An image's colours, or an array that is read as it is used."""
    from taria._formats._pictures import read_picture

    return read_picture(path).pixels if is_image(path) else map_array(path)
