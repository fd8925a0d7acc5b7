"""Choosing how to code a chunk, and coding it. Whatever is chosen keeps the bound."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._codecs._field import _lattice
from taria._codecs._field._engine import Engine
from taria._codecs._field._exceptions import write_exceptions
from taria._codecs._field._layout import Mode
from taria._codecs._field._levels import Grid
from taria._codecs._field._lossless import as_words, is_float, write_exact, write_palette
from taria._codecs._field._masks import Mask, write_mask
from taria._codecs._field._planes import plane_parts
from taria._codecs._field._sample import Sample
from taria._container import Missing, Settings

_BOUNDS = 1e-290, 1e290  # Within these, a lattice's unit and its inverse are ordinary floats.
_LARGEST_INTEGER = 2.0**47  # That float64 arithmetic brings back to within a hair.
_FEWEST_BYTES = 96  # Below this, the coder's lanes alone would take more.


def encode(
    engine: Engine, chunk: NDArray[Any], settings: Settings, *, measure: bool
) -> tuple[bytes, float]:
    """A 3-D chunk's bytes, and if asked its largest error."""
    words = as_words(chunk)
    if words.flat[0] == words.flat[-1] and words.min() == words.max():
        return bytes([Mode.CONSTANT]) + words.flat[0].tobytes(), 0.0
    if chunk.nbytes <= _FEWEST_BYTES:
        return _as_planes(engine, chunk), 0.0
    if chunk.dtype.kind == "b":  # A view can make its bytes anything.
        if words.max() > 1:
            return _as_planes(engine, chunk), 0.0
        return bytes([Mode.MASK]) + write_mask(engine, chunk), 0.0
    bound = min(settings.bound, _BOUNDS[1])
    is_lossy = bound >= (_BOUNDS[0] if is_float(chunk.dtype) else 1)
    if is_lossy and (result := _within(engine, chunk, bound, settings, measure=measure)):
        return result
    return _exactly(engine, chunk, settings), 0.0


def _as_planes(engine: Engine, chunk: NDArray[Any]) -> bytes:
    words, rotate = as_words(chunk).reshape(-1), is_float(chunk.dtype)
    return b"".join([bytes([Mode.PLANES]), *plane_parts(engine, words, rotate=rotate)])


def _exactly(engine: Engine, chunk: NDArray[Any], settings: Settings) -> bytes:
    words, sample = as_words(chunk), Sample(chunk)
    plateau = sample.plateau(0)
    if plateau is None and not sample.is_smooth() and sample.values.size * 20 > sample.size * 19:
        return _as_planes(engine, chunk)
    skipped = _union(
        ~np.isfinite(chunk) if is_float(chunk.dtype) else None,
        None if plateau is None else words == as_words(plateau),
    )
    exceptions = write_exceptions(engine, words, skipped)
    if skipped is not None and skipped.all():
        return bytes([Mode.EXCEPTIONS]) + exceptions
    if skipped is not None:
        sample = Sample(chunk, skipped)
    grid = Grid(chunk.shape, skipped)
    if data := write_palette(engine, grid, chunk, sample, 0, settings.preset):
        return bytes([Mode.PALETTE]) + exceptions + data
    return bytes([Mode.EXACT]) + exceptions + write_exact(engine, grid, chunk, settings.preset)


def _within(
    engine: Engine, chunk: NDArray[Any], bound: float, settings: Settings, *, measure: bool
) -> tuple[bytes, float] | None:
    """None if the bound is too tight to gain anything."""
    dtype, words, sample = chunk.dtype, as_words(chunk), Sample(chunk)
    values = chunk.astype(np.float32) if is_float(dtype) and dtype.itemsize == 2 else chunk
    missing, plateau = settings.missing, sample.plateau(bound)
    kept = {*missing.ends, 0 if settings.keep_zeros else None, plateau} - {None}
    skipped = _union(
        missing.among(values) if missing else None,
        *(values == values.dtype.type(value) for value in kept),
    )
    # A plateau near the other values may count among them, which spares a masked search.
    extremes = _extremes(values, None) if not missing and plateau is not None else None
    near = min(_lattice.SINGLE_REACH * bound, _LARGEST_INTEGER)
    if not (extremes and -near <= extremes[0] <= extremes[1] <= near):
        skipped, extremes = _set_outliers_aside(values, skipped, bound)
    if extremes is None:
        return None
    if skipped is not None:
        sample = Sample(chunk, skipped)
    gaps = _lattice.spacing(sample.values, dtype) if is_float(dtype) else np.empty(0)
    if gaps.size and np.log2(bound / gaps).mean() < 0:
        return None

    grid, exceptions = Grid(chunk.shape, skipped), write_exceptions(engine, words, skipped)
    if data := write_palette(engine, grid, chunk, sample, bound, settings.preset):
        return bytes([Mode.PALETTE]) + exceptions + data, 0.0
    first, largest = float(grid.first(values)), max(-extremes[0], extremes[1])
    if settings.rewritable:
        lattice, is_safe = _lattice.fixed_lattice(first, extremes, bound, dtype), False
    else:
        bound = min(bound, 2 * largest or bound)  # More would gain nothing, and look absurd.
        radius, is_safe = _lattice.choose_radius(bound, largest, sample.values, dtype)
        lattice = _lattice.fit_lattice(first, extremes, radius, dtype)
    may_go_missing = missing.reaches(extremes[0] - bound, extremes[1] + bound)
    check = measure or may_go_missing or settings.keep_extremes or not is_safe
    data, decoded = _lattice.write_lattice(
        engine, grid, values, lattice, settings.preset, dtype=dtype, decode=check
    )
    if decoded is None:
        return bytes([Mode.LATTICE]) + exceptions + data + write_exceptions(
            engine, words, None
        ), 0.0
    decoded = decoded.astype(values.dtype, copy=False)
    errors = np.abs(np.subtract(decoded, values, dtype=np.float64))
    missed = ~(errors <= bound)
    if settings.rewritable:
        missed |= lattice.nearest(decoded, dtype) != decoded
    if settings.keep_extremes:
        missed |= ((values == extremes[0]) | (values == extremes[1])) & (decoded != values)
    if may_go_missing:
        missed |= missing.among(decoded)
    np.putmask(errors, missed if skipped is None else missed | skipped, 0)
    missed = missed if skipped is None else missed & ~skipped
    if may_go_missing and missing.ends:
        words = as_words(_patched_with_ends(chunk, decoded, missed, missing, bound, errors))
    patches = write_exceptions(engine, words, missed)
    return bytes([Mode.LATTICE]) + exceptions + data + patches, float(errors.max())


def _patched_with_ends(
    chunk: NDArray[Any],
    decoded: NDArray[Any],
    missed: Mask,
    missing: Missing,
    bound: float,
    errors: NDArray[np.float64],
) -> NDArray[Any]:
    """A value that left the valid range comes back as its end, which is cheap to repeat."""
    patched = chunk.copy()
    for end, beyond in ((missing.low, np.less), (missing.high, np.greater)):
        if math.isfinite(end) and end not in missing.values:
            distances = np.abs(chunk.astype(np.float64) - end)
            moved = missed & beyond(decoded, end) & (distances <= bound)
            patched[moved], errors[moved] = end, distances[moved]
    return patched


def _set_outliers_aside(
    values: NDArray[Any], skipped: Mask | None, bound: float
) -> tuple[Mask | None, tuple[float, float] | None]:
    """Skip what no lattice reaches, and give the extremes of the rest, if there is any."""
    reach = min(_lattice.MOST_STEPS_FROM_ZERO * bound, _BOUNDS[1])
    reach = reach if is_float(values.dtype) else min(reach, _LARGEST_INTEGER)
    extremes = _extremes(values, skipped)
    if extremes and math.isnan(extremes[0]):
        skipped = _union(skipped, np.isnan(values))
        extremes = _extremes(values, skipped)
    if extremes and not -reach <= extremes[0] <= extremes[1] <= reach:
        skipped = _union(skipped, np.abs(values, dtype=np.float64) > reach)
        extremes = _extremes(values, skipped)
    # A few far values would force the rest onto the slower path of wide integers.
    across = _lattice.MOST_STEPS_ACROSS * bound
    if extremes and extremes[1] - extremes[0] > across:
        distances = np.abs(np.subtract(values, Sample(values, skipped).median(), dtype=np.float64))
        nearer = _union(skipped, distances > across / 128)
        if (_count(nearer) - _count(skipped)) * 16 < values.size - _count(skipped):
            return nearer, _extremes(values, nearer)
    return skipped, extremes


def _extremes(values: NDArray[Any], skipped: Mask | None) -> tuple[float, float] | None:
    if skipped is not None:
        if skipped.flat[first := skipped.argmin()]:
            return None
        values = values.copy()
        values[skipped] = values.flat[first]
    low = float(values.min())
    return low, low if math.isnan(low) else float(values.max())


def _union(*masks: Mask | None) -> Mask | None:
    """None stands for an empty mask."""
    total = None
    for mask in masks:
        if mask is not None and mask.any():
            total = mask if total is None else total | mask
    return total


def _count(mask: Mask | None) -> int:
    return 0 if mask is None else int(np.count_nonzero(mask))
