"""What a caller asks for, checked, and turned into an absolute bound for each array."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria.codecs import _field
from taria.codecs._dtypes import BFLOAT16, DType, is_float, is_number, native
from taria.errors import ArgumentError, _choices_hint


@dataclass(frozen=True, kw_only=True)
class Request:
    abs_error: float | None = None
    rel_error: float | None = None
    preset: str = "best"
    fill_value: Any = None
    keep_zeros: bool = False

    def __post_init__(self) -> None:
        if self.abs_error is not None and self.rel_error is not None:
            raise ArgumentError(
                "both an absolute and a relative bound are given",
                hint="give one, or neither to compress losslessly",
            )
        for kind, bound in (("absolute", self.abs_error), ("relative", self.rel_error)):
            if bound is not None and not 0 <= _number(bound, "a bound") <= sys.float_info.max:
                raise ArgumentError(
                    f"the {kind} bound must be finite and not negative, but is {bound}",
                    hint="a bound of 0 compresses losslessly",
                )
        if not isinstance(self.preset, str) or self.preset not in _field.PRESETS:
            raise ArgumentError(
                f"unknown preset {self.preset!r}", hint=_choices_hint(self.preset, _field.PRESETS)
            )
        if self.fill_value is not None:
            _number(self.fill_value, "the fill value")

    def fill_values(self, dtypes: list[DType]) -> list[Any]:
        """The fill value in each dtype, or None where it cannot occur. Some must hold it."""
        if self.fill_value is None:
            return [None] * len(dtypes)
        number = _number(self.fill_value, "the fill value")
        fills = [_held_as(number, native(dtype)) for dtype in dtypes]
        names = sorted({dtype.name for dtype in dtypes if is_number(dtype)})
        if names and all(fill is None for fill in fills):
            raise ArgumentError(
                f"{' and '.join(names)} cannot hold the fill value {number}",
                hint="give the value that marks missing data in this array",
            )
        # NaN and the infinities come back exactly in any case.
        return [fill if fill is not None and math.isfinite(fill) else None for fill in fills]

    def bound(self, blocks: Iterable[NDArray[Any]], fill_value: Any) -> float:
        """The absolute bound for an array. Only a relative one reads `blocks`, its values."""
        if not self.rel_error:
            return abs(float(self.abs_error or 0))
        extremes = [value for block in blocks for value in _finite_extremes(block, fill_value)]
        return _share(float(self.rel_error), min(extremes), max(extremes)) if extremes else 0.0


def _number(value: Any, role: str) -> int | float:
    scalar = value[()] if isinstance(value, np.ndarray) else value
    if isinstance(scalar, bool) or not isinstance(scalar, Real | BFLOAT16.type):
        raise ArgumentError(f"{role} must be a number, not {value!r}")
    return int(scalar) if isinstance(scalar, Integral) else float(scalar)


def _held_as(number: int | float, dtype: DType) -> Any:
    """A float rounds to its dtype, as it did when it was put in the array, but not to 0 or inf."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fits = limits.min <= number <= limits.max and number == int(number)
        return dtype.type(int(number)) if fits else None
    if not is_float(dtype) or sys.float_info.max < abs(number) < math.inf:
        return None
    with np.errstate(all="ignore"):
        rounded = dtype.type(float(number))
    is_lost = float(rounded) != number and abs(float(rounded)) in (0, math.inf)
    return None if is_lost else rounded


def _finite_extremes(block: NDArray[Any], fill_value: Any) -> tuple[int | float, ...]:
    """The least and the greatest of the values that count, if there are any."""
    fill = None if fill_value is None else fill_value.item()
    with np.errstate(invalid="ignore"):
        if block.itemsize == 2 and is_float(block.dtype):
            block = block.astype(np.float32)  # NumPy compares 16-bit floats one at a time.
        low, high = _extremes(block)
        if math.isfinite(low) and math.isfinite(high) and fill not in (low, high):
            return low, high
        counts = np.isfinite(block)
        if fill is not None:
            counts &= block != fill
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
