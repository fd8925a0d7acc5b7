"""What a caller asks for, checked, and turned into an absolute bound for each array."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from taria._codecs import PRESETS
from taria._container import BFLOAT16, DType, Missing, held_as, is_float, is_number
from taria.errors import ArgumentError, _choices_hint

Errors = float | Mapping[Any, float] | None


class Bound(NamedTuple):
    size: float
    is_relative: bool = False

    def absolute(self, extremes: Iterable[Sequence[float]], scale: float = 1.0) -> float:
        """In stored units, each worth `scale`. Only a relative bound draws on `extremes`."""
        if not (self.is_relative and self.size):
            return self.size if scale == 1 else math.nextafter(self.size / scale, 0)
        values = [value for pair in extremes for value in pair]
        return _share(self.size, min(values), max(values)) if values else 0.0


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `taria.compress`, and two of `Settings` for the chunks of a store."""

    abs_error: Errors = None
    rel_error: Errors = None
    preset: str = "best"
    fill_value: Any = None
    keep_zeros: bool = False
    keep_extremes: bool = False
    rewritable: bool = False

    def __post_init__(self) -> None:
        _ = self.bounds
        if not isinstance(self.preset, str) or self.preset not in PRESETS:
            raise ArgumentError(
                f"unknown preset {self.preset!r}", hint=_choices_hint(self.preset, PRESETS)
            )
        if self.fill_value is not None:
            as_number(self.fill_value, "the fill value")

    @cached_property
    def bounds(self) -> dict[str | None, Bound]:
        """By the array's name. That under None is for the others."""
        bounds: dict[str | None, Bound] = {}
        for kind, given in (("absolute", self.abs_error), ("relative", self.rel_error)):
            named = given if isinstance(given, Mapping) else {} if given is None else {None: given}
            for name, size in named.items():
                if name in bounds:
                    raise ArgumentError(
                        "both an absolute and a relative bound are given"
                        + f" for {name!r}" * (name is not None),
                        hint="give one, or neither to compress losslessly",
                    )
                if not 0 <= as_number(size, "a bound") <= sys.float_info.max:
                    raise ArgumentError(
                        f"the {kind} bound must be finite and not negative, but is {size}",
                        hint="a bound of 0 compresses losslessly",
                    )
                bounds[name] = Bound(abs(float(size)), kind == "relative")
        return bounds

    def fill_values(self, dtypes: list[DType]) -> list[Any]:
        """The fill value in each dtype, or None where it cannot occur. Some must hold it."""
        if self.fill_value is None:
            return [None] * len(dtypes)
        number = as_number(self.fill_value, "the fill value")
        fills = [held_as(number, dtype) for dtype in dtypes]
        names = sorted({dtype.name for dtype in dtypes if is_number(dtype)})
        if names and all(fill is None for fill in fills):
            raise ArgumentError(
                f"{' and '.join(names)} cannot hold the fill value {number}",
                hint="give the value that marks missing data in this array",
            )
        # NaN and the infinities come back exactly in any case.
        return [fill if fill is not None and math.isfinite(fill) else None for fill in fills]


def as_number(value: Any, role: str) -> int | float:
    scalar = value[()] if isinstance(value, np.ndarray) else value
    if isinstance(scalar, bool) or not isinstance(scalar, Real | BFLOAT16.type):
        raise ArgumentError(f"{role} must be a number, not {value!r}")
    return int(scalar) if isinstance(scalar, Integral) else float(scalar)


def finite_extremes(block: NDArray[Any], missing: Missing) -> tuple[int | float, ...]:
    """The least and the greatest of the values that count, if there are any."""
    with np.errstate(invalid="ignore"):
        if block.itemsize == 2 and is_float(block.dtype):
            block = block.astype(np.float32)  # NumPy compares 16-bit floats one at a time.
        low, high = _extremes(block)
        if all(math.isfinite(end) and not missing.reaches(end, end) for end in (low, high)):
            return low, high
        counts = np.isfinite(block)
        if missing:
            counts &= ~missing.among(block)
    values = block[counts]
    return _extremes(values) if values.size else ()


def _extremes(block: NDArray[Any]) -> tuple[int | float, int | float]:
    """Those of the values that are not NaN, or NaN if it cannot tell without selecting them."""
    if not math.isnan(low := block.min().item()):
        return low, block.max().item()
    low, high = np.fmin.reduce(block, None).item(), np.fmax.reduce(block, None).item()
    # These forget all that came before a signalling NaN.
    return (math.nan, math.nan) if (block < low).any() or (block > high).any() else (low, high)


def _share(fraction: float, low: int | float, high: int | float) -> float:
    """`fraction * (high - low)`: never above its exact value, nor above what float64 makes it."""
    # Fraction would say this more plainly, and add a fifth to the fixed cost of a call.
    (a, b), (c, d), (e, f) = (number.as_integer_ratio() for number in (fraction, high, low))
    numerator, denominator = a * (c * f - e * d), b * d * f
    try:
        bound = numerator / denominator
    except OverflowError:
        bound = sys.float_info.max
    above, below = bound.as_integer_ratio()
    if above * denominator > numerator * below:
        bound = math.nextafter(bound, 0)
    return min(bound, fraction * (high - low))
