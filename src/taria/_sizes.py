"""Sizes of memory, as people write them."""

import re
from numbers import Integral

# Shared memory is sized in powers of two, so "kb" means KiB.
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}
_PATTERN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([km])i?)?b?\s*")


def byte_count(size: object) -> int | None:
    """The bytes in 32768, "32kb" or "32 KiB", or None if it is no size."""
    if isinstance(size, Integral) and not isinstance(size, bool):
        size = str(size)
    match = _PATTERN.fullmatch(size.lower()) if isinstance(size, str) else None
    count = float(match[1]) * _UNITS[match[2] or ""] if match else None
    return int(count) if count is not None and count.is_integer() else None
