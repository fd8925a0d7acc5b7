"""Numbers, sizes and bounds, as people type them."""

import re
from collections.abc import Sequence

from taria.errors import ArgumentError


def parse_number(text: str, role: str) -> float:
    """A float would round a 64-bit integer."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    raise ArgumentError(f"{role} must be a number, not {text!r}")


def parse_bounds(
    option: str, texts: list[str] | None, unit: str = ""
) -> dict[str | None, float | str] | None:
    """From "E" and "NAME=E". A percentage stays text, as Python callers write it.

    `unit` is a pattern that may follow the number.
    """
    bounds: dict[str | None, float | str] = {}
    for text in texts or []:
        name, is_named, number = text.rpartition("=")
        if (key := name if is_named else None) in bounds:
            raise ArgumentError(f"{option} is given twice" + f" for {name!r}" * bool(is_named))
        number = re.sub(f"(?i)({unit})$", "", number)
        bounds[key] = number if "%" in number else parse_number(number, f"the bound of {option}")
    return bounds or None


def parse_sizes(text: str | None, option: str = "--size") -> list[int] | None:
    if text is None:
        return None
    sizes = re.split(r"\s*[,xX×]\s*|\s+", text.strip().strip("()[]").strip().removesuffix(","))
    if not all(re.fullmatch(r"[1-9][0-9]{0,17}", size) for size in sizes):
        raise ArgumentError(f"{option} takes whole numbers from 1, such as 512,768, not {text!r}")
    return list(map(int, sizes))


def parse_codec_sizes(text: str | None) -> Sequence[int | str] | None:
    return "any" if text and text.strip().lower() == "any" else parse_sizes(text)
