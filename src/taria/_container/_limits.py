"""Limits on what metadata may describe, since a few bytes of it can ask for much."""

import math
import operator
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

from taria._container._dtypes import parse

MAX_ATTRIBUTE_BYTES = 1 << 26
MAX_GROUP_DEPTH = 1000
MAX_GROUPS_PER_PATH = 8  # On average, beyond one path of the greatest depth.
MAX_GROUP_PATH_BYTES = 1 << 24  # As for a description, which in an honest file lists them all.


def group_paths(paths: Collection[str]) -> list[str]:
    """These groups and all above them, parents first. It raises ValueError past a limit."""
    found, length, most = {"": None}, 0, MAX_GROUP_DEPTH + MAX_GROUPS_PER_PATH * len(paths)
    for path in paths:
        if path.count("/") >= MAX_GROUP_DEPTH:
            raise ValueError(f"groups are nested more than {MAX_GROUP_DEPTH:,} deep")
        new = []
        while path not in found:
            new.append(path)
            if (length := length + len(path)) > MAX_GROUP_PATH_BYTES:
                raise ValueError(f"the paths of groups take over {MAX_GROUP_PATH_BYTES:,} bytes")
            path = path.rpartition("/")[0]
        found |= dict.fromkeys(reversed(new))
        if len(found) > most + 1:
            raise ValueError(f"{len(paths):,} paths imply over {most:,} groups")
    return list(found)


def check_attribute_bytes(metadata: Iterable[dict[str, Any]]) -> None:
    if (total := sum(size for each in metadata for size in _sizes(each))) > MAX_ATTRIBUTE_BYTES:
        raise ValueError(
            f"attributes take {total:,} bytes, and the limit is {MAX_ATTRIBUTE_BYTES:,}"
        )


def _sizes(metadata: dict[str, Any]) -> Iterator[int]:
    """Of each typed attribute at any depth. A malformed one is refused when it is read."""
    for key, value in metadata.items():
        if not isinstance(value, dict):
            continue
        for kind in value.values() if key == "types" else ():
            with suppress(LookupError, TypeError, ValueError):
                yield parse(kind[0]).itemsize * min(
                    abs(math.prod(map(operator.index, kind[1][:64]))), 1 << 63
                )
        yield from _sizes(value)
