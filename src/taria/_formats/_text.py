"""Text in files that declare no encoding. No byte is lost, and no encoding is guessed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._container import MAX_ITEM_BYTES


def to_text(data: bytes, encoding: str = "utf-8") -> str:
    """`to_bytes` gives back even those bytes that are not of this encoding."""
    return data.decode(encoding, "surrogateescape")


def to_bytes(text: str | bytes, encoding: str = "utf-8") -> bytes:
    return text if isinstance(text, bytes) else text.encode(encoding, "surrogateescape")


def texts_of(strings: NDArray[Any], encoding: str = "utf-8") -> NDArray[Any]:
    texts = [to_text(each, encoding) for each in strings.flat]
    return np.array(texts, object).reshape(strings.shape)


def bytes_of(texts: NDArray[Any], encoding: str = "utf-8") -> NDArray[Any]:
    strings = [to_bytes(each, encoding) for each in texts.flat]
    return np.array(strings, object).reshape(texts.shape)


def shown_name(name: bytes) -> str:
    """A name in a .trz is UTF-8, so any other byte is spelled out, as in "temp\\xe9rature"."""
    return name.decode(errors="backslashreplace")


def fit_as_strings(strings: NDArray[Any]) -> bool:
    """Whether a .trz can hold them all at the length of the longest."""
    return 4 * max(map(len, strings.flat), default=0) <= MAX_ITEM_BYTES
