"""Values that are stored apart and exactly: NaN, fill values, outliers. Each layer has a mask."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from taria._codecs._field._engine import Engine
from taria._codecs._field._masks import Mask, read_mask, write_mask
from taria._codecs._field._planes import read_planes, write_planes
from taria._container import Cursor

_MOST_LAYERS = 4
_FEWEST_FOR_LAYER = 64


class Layer(NamedTuple):
    mask: Mask
    words: NDArray[Any]  # One for each point of the mask, or one for all.

    def restore(self, words: NDArray[Any]) -> None:
        words[self.mask] = self.words if self.words.size > 1 else self.words[0]


def write_exceptions(engine: Engine, words: NDArray[Any], mask: Mask | None) -> bytes:
    """`words` are the chunk's bits. A value that recurs gets a layer, since masks are cheap."""
    layers: list[bytes] = []
    while mask is not None and (count := np.count_nonzero(mask)):
        same = mask & (words == words.flat[mask.argmax()])
        if np.count_nonzero(same) < count:
            own = words[mask]
            values, counts = np.unique(own[:: count // 1024 | 1], return_counts=True)
            is_common = counts.max() * 8 > counts.sum() and count > _FEWEST_FOR_LAYER
            if not is_common or len(layers) == _MOST_LAYERS - 1:
                layers.append(b"\1" + write_mask(engine, mask) + write_planes(engine, own))
                break
            same = mask & (words == values[counts.argmax()])
        layers.append(b"\0" + write_mask(engine, same) + words.flat[same.argmax()].tobytes())
        mask = mask ^ same
    return bytes([len(layers)]) + b"".join(layers)


def read_exceptions(
    engine: Engine, cursor: Cursor, shape: tuple[int, ...], word: np.dtype[Any]
) -> list[Layer]:
    if (count := cursor.take(1)[0]) > _MOST_LAYERS:
        raise ValueError(f"there cannot be {count} layers of exceptions")
    layers = []
    for _ in range(count):
        varies, mask = cursor.take(1)[0], read_mask(engine, cursor, shape)
        if not (points := int(np.count_nonzero(mask))):
            raise ValueError("a layer of exceptions is empty")
        if varies:
            layers.append(Layer(mask, read_planes(engine, cursor, points, word)))
        else:
            layers.append(Layer(mask, np.frombuffer(cursor.take(word.itemsize), word)))
    return layers
