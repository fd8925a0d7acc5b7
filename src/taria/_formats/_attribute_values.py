"""The text or the numbers in an attribute, however its writer stored them."""

from typing import Any

import numpy as np

from taria._container import as_json


def text_of(value: Any) -> str:
    words = [value] if isinstance(value, str) else np.ravel(np.array(as_json(value), object))
    return " ".join(word for word in words if isinstance(word, str)).replace("\0", "")


def numbers_of(value: Any) -> list[int | float]:
    """Some writers give a number as text."""
    if value is None:
        return []
    numbers = []
    for item in np.ravel(np.array(as_json(value), object)):
        try:
            numbers.append(item if type(item) is int else float(item))
        except (TypeError, ValueError):
            continue
    return numbers
