"""Between a piece of an array, in any dtype and layout, and the codec that makes its payload."""

import math
import os
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._files import PathLike
from taria.codecs import _field
from taria.codecs._dtypes import DType, native, word_of, words_per_value
from taria.codecs._grid import Shape
from taria.codecs._header import Entry, label
from taria.errors import ArgumentError, StreamError, TargetError
from taria.targets import Target, get_target

TargetLike = str | PathLike | Target

MOST_PAYLOAD_BYTES = 1 << 25
_HASH_BYTES = 8


def open_codec(model: str | None, target: TargetLike) -> _field.FieldCodec:
    """The codec, which compiles nothing until it is given a chunk."""
    if model is not None and not (isinstance(model, str) and model == _field.NAME):
        raise ArgumentError(
            f"unknown model {model!r}", hint=f"the only one is {_field.NAME!r}, the default"
        )
    if not isinstance(target, str | os.PathLike | Target):
        raise TargetError(f"unknown target {target!r}", hint="give a name from `taria targets`")
    return _codec_for(target if isinstance(target, str | Target) else Path(target))


@lru_cache(maxsize=16)
def _codec_for(target: str | Path | Target) -> _field.FieldCodec:
    if not isinstance(target, Target):
        get_target(target)  # A wrong name is an error even if no chunk needs the target.
    return _field.FieldCodec(target)


@cache
def model_id() -> bytes:
    return _field.model_hash()[:_HASH_BYTES]


def check_decodable(entry: Entry, file: str) -> None:
    subject = f"{label(entry.name)} in {file}"
    if entry.codec != _field.NAME:
        raise StreamError(
            f"{subject} needs the codec {entry.codec[:40]!r}, which this Taria does not have",
            hint="upgrade Taria",
        )
    if entry.model != model_id():
        raise StreamError(
            f"{subject} needs the model {entry.model[:32].hex()}, "
            f"and this Taria has {model_id().hex()}",
            hint="upgrade Taria",
        )
    words = math.prod(entry.grid.chunk_shape) * words_per_value(entry.dtype)
    if entry.grid.count and words > _field.MOST_VALUES:
        raise StreamError(
            f"{subject} claims chunks of {words:,} values, and the limit is {_field.MOST_VALUES:,}",
            hint="Taria did not write this file",
        )


def to_words(chunk: NDArray[Any]) -> NDArray[Any]:
    """The chunk as the codec takes it. One that is already so is not copied."""
    word, shape = word_of(chunk.dtype), _coded_shape(chunk.shape, chunk.dtype)
    if word.itemsize < chunk.itemsize:
        # The words of a value are unlike each other, and like those of its neighbours.
        values = np.ascontiguousarray(chunk.view(f"V{chunk.itemsize}")).reshape(-1, 1)
        words = values.view(word).T
    else:
        words = chunk.view(word)
    words = np.ascontiguousarray(words, native(word))
    return (words if words.flags.aligned else words.copy()).reshape(shape)


def decode(codec: _field.FieldCodec, payload: bytes, shape: Shape, dtype: DType) -> NDArray[Any]:
    word = word_of(dtype)
    words = codec.decode(payload, _coded_shape(shape, dtype), native(word))
    if word.itemsize < dtype.itemsize:
        words = words.reshape(len(words), -1).T
    return np.ascontiguousarray(words, word).view(dtype).reshape(shape)


def _coded_shape(shape: Shape, dtype: DType) -> Shape:
    """An axis of length 1 would use up one of the three that the codec predicts along."""
    return tuple(size for size in (words_per_value(dtype), *shape) if size > 1) or (1,)
