"""What the CF conventions say of a file's variables: which are coordinates, missing or packed."""

import math
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from taria._container import DType, Missing, as_json, attributes_of, groups_of, held_as, is_number
from taria._formats._source import Source

_REFERENCES = ("coordinates", "bounds", "climatology", "grid_mapping", "node_coordinates")
_COORDINATE_UNITS = re.compile(r"degrees?_?(north|east|N|E)$|\w+ since ")


def interpret(sources: Sequence[Source], metadata: dict[str, Any]) -> list[Source]:
    """Only floats that are not coordinates take a bound that does not name them."""
    attributes = [attributes_of(source.metadata) for source in sources]
    everyones = [*attributes, *map(attributes_of, (metadata, *groups_of(metadata).values()))]
    coordinates = {posixpath.basename(name) for each in everyones for name in references(each)}

    def read(source: Source, own: dict[str, Any]) -> Source:
        name, dimensions = posixpath.basename(source.name or ""), source.metadata.get("dimensions")
        is_coordinate = name in coordinates or name in (dimensions or ()) or is_axis(own)
        return replace(
            source,
            why_exact=source.why_exact
            or "coordinates" * is_coordinate
            or "integers" * (source.dtype.kind in "iu"),
            missing=missing_values(own, source.dtype, source.missing.values),
            scale=scale_of(own),
        )

    return list(map(read, sources, attributes))


def references(attributes: Mapping[str, Any]) -> Iterator[str]:
    """The variables that these name as coordinates."""
    for key in _REFERENCES:
        yield from (word.rstrip(":") for word in _text(attributes, key).split())


def is_axis(attributes: Mapping[str, Any]) -> bool:
    return _text(attributes, "axis") in tuple("XYZT") or bool(
        _COORDINATE_UNITS.match(_text(attributes, "units"))
    )


def scale_of(attributes: Mapping[str, Any]) -> float:
    scales = [abs(number) for number in _numbers(attributes.get("scale_factor"))]
    return max((scale for scale in scales if 0 < scale < math.inf), default=1.0)


def missing_values(attributes: Mapping[str, Any], dtype: DType, more: Sequence[Any]) -> Missing:
    if not is_number(dtype):
        return Missing()

    def held(*given: Any) -> list[Any]:
        values = (held_as(number, dtype) for each in given for number in _numbers(each))
        return [value.item() for value in values if value is not None and math.isfinite(value)]

    def end(key: str, side: int) -> list[Any]:
        pair = _numbers(attributes.get("valid_range"))
        return held(pair[side] if len(pair) == 2 else attributes.get(key))

    values = held(attributes.get("_FillValue"), attributes.get("missing_value"), *more)
    # Such integers wrap between -1 and 0, so the upper half of their range stays exact.
    is_unsigned = dtype.kind == "i" and _text(attributes, "_Unsigned").lower() == "true"
    low = max([*end("valid_min", 0), 0 if is_unsigned else -math.inf])
    return Missing(tuple(dict.fromkeys(values)), low, min([*end("valid_max", 1), math.inf]))


def _text(attributes: Mapping[str, Any], key: str) -> str:
    words = np.ravel(np.array(as_json(attributes.get(key)), object))
    return " ".join(word for word in words if isinstance(word, str))


def _numbers(value: Any) -> list[int | float]:
    """Some writers give a number as text."""
    numbers = []
    for item in np.ravel(np.array(as_json(value), object)):
        try:
            numbers.append(item if type(item) is int else float(item))
        except (TypeError, ValueError):
            continue
    return numbers
