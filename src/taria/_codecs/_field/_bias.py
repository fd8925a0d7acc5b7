"""Keeping errors from leaning to one side.

Where a field is flat to within the bound, whole regions take on the error of a few coarse points.
At the end of its range, as around a plume, only errors of one sign are left.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._codecs._field._grid import Grid
from taria._codecs._field._lattice import Ends, Quantized, quantize
from taria._codecs._field._levels import Coding, write_levels
from taria._codecs._field._series import Series
from taria._codecs._field._words import narrowed

# The mean error that is let pass: as a share of the bound, and of the mean of values of one sign.
_OF_BOUND, _OF_MEAN = 0.025, 0.02
_SAMPLES = 1 << 14
_FINER = 6, 6  # One point in 64 gets a quarter of the step. The rest of its bound is free to use.
_MAX_TRIALS = 5


class Balance:
    """The mean error of a chunk, from a sample; or from all of it, if its total is at stake."""

    def __init__(self, grid: Grid, values: NDArray[Any], ends: Ends, bound: float) -> None:
        stride = grid.size // _SAMPLES | 1
        while math.gcd(stride, grid.size) > 1:
            stride += 2
        self._grid, self._values, self._bound = grid, values, bound
        self._pick(stride)
        self.tolerance = _OF_BOUND + 2 / math.sqrt(max(self._own.size, 1))
        if (ends[0] >= 0 or ends[1] <= 0) and _OF_MEAN * self._size() < 2 * self.tolerance:
            self._pick(1)
            self.tolerance = min(self.tolerance, _OF_MEAN * self._size())

    def bias(self, quantized: Quantized) -> float:
        """As a share of the bound."""
        return self._mean(self._decoded(quantized)) - self._mean(self._own)

    def search(self, first: Quantized, coding: Coding) -> Quantized:
        """Code the chunk again until its errors cancel, if they do not. The bound still holds."""
        if abs(bias := self.bias(first)) <= self.tolerance or first.lattice.step_bits < 3:
            return first
        is_series = isinstance(first.predictor, Series)
        trials = [first, *[self._as_series(first, coding)] * is_series]
        if not self._is_fair(trials[-1]):
            trials += self._shifted(first, coding, bias)
        if not (is_series or any(map(self._is_fair, trials))):
            trials.append(self._as_series(first, coding))
        if not self._is_fair(best := min(trials, key=lambda trial: abs(self.bias(trial)))):
            return next(filter(self._is_fair, map(self.lift, trials)), best)
        return best

    def centre(self, quantized: Quantized) -> Quantized:
        """For a chunk with no bound on its largest error: move the lattice as a whole."""
        for _ in range(_MAX_TRIALS):
            if abs(bias := self.bias(quantized)) <= self.tolerance:
                break
            lattice = quantized.lattice
            levels = round(bias * self._bound / lattice.unit) or int(math.copysign(1, bias))
            if self._can_lift(quantized, bias):
                return self.lift(quantized)
            quantized = quantized._replace(lattice=replace(lattice, base=lattice.base - levels))
        return quantized

    def lift(self, quantized: Quantized) -> Quantized:
        """Move one end of the range inwards, by less than the bound, until the errors cancel.

        It costs nothing, but values at that end, such as zeros, no longer come back exactly.
        """
        bias, lattice = self.bias(quantized), quantized.lattice
        if self._is_fair(quantized) or not self._can_lift(quantized, bias):
            return quantized
        side, ends = int(bias > 0), list(lattice.ends)
        decoded, near, far = self._decoded(quantized), 0.0, -math.copysign(self._bound, bias)
        for _ in range(24):
            ends[side] = lattice.ends[side] + (near + far) / 2
            is_short = (self._mean(decoded.clip(ends[0], ends[1])) > self._mean(self._own)) == side
            near, far = ((near + far) / 2, far) if is_short else (near, (near + far) / 2)
        ends[side] = float(narrowed(np.array(lattice.ends[side] + near), lattice.dtype))
        if not (abs(ends[side] - lattice.ends[side]) < self._bound and ends[0] <= ends[1]):
            return quantized
        return quantized._replace(lattice=replace(lattice, ends=(ends[0], ends[1])))

    def _is_fair(self, quantized: Quantized) -> bool:
        """A search aims at half of this."""
        return abs(self.bias(quantized)) <= 2 * self.tolerance

    def _shifted(self, first: Quantized, coding: Coding, bias: float) -> Iterator[Quantized]:
        predictor = write_levels if isinstance(first.predictor, Series) else first.predictor
        high = (3 << first.lattice.step_bits) // 8
        low, shift = -high, round(math.copysign(high / 4, bias))
        for _ in range(_MAX_TRIALS):
            own = replace(coding, finer=_FINER, shift=shift)
            yield (trial := quantize(own, self._grid, self._values, first.lattice, predictor))
            low, high = (shift + 1, high) if (bias := self.bias(trial)) > 0 else (low, shift - 1)
            if abs(bias) <= self.tolerance or low > high:
                return
            # Small shifts are the cheap ones, so the search leans towards them.
            near, far = sorted((low, high), key=abs)
            shift = 0 if low < 0 < high else round(near + (far - near) / 3)

    def _as_series(self, first: Quantized, coding: Coding) -> Quantized:
        """A series rounds each value to fixed points, so where those lie decides the bias."""
        lattice = first.lattice
        lattice.to_levels(self._own, levels := np.empty(self._own.size, np.int64))
        (levels, counts), step = np.unique(levels, return_counts=True), 1 << lattice.step_bits

        def cost(phase: int) -> tuple[float, float]:
            points = ((levels - phase + step // 2) & -step) + phase
            mean = (lattice.to_values(points) / np.float64(self._bound) * counts).sum()
            bias = abs(mean / self._own.size - self._mean(self._own))
            crowds = np.add.reduceat(counts, np.unique(points, return_index=True)[1])
            return max(bias, self.tolerance), -round((crowds * np.log2(crowds)).sum())

        moved = replace(lattice, base=lattice.base + min(range(step), key=cost))
        series = first.predictor if isinstance(first.predictor, Series) else Series()
        return quantize(coding, self._grid, self._values, moved, series)

    def _can_lift(self, quantized: Quantized, bias: float) -> bool:
        end = quantized.lattice.ends[bias > 0]
        return bool(np.mean(self._decoded(quantized) == end) > 2 * abs(bias))

    def _pick(self, stride: int) -> None:
        grid, values, self._picks = self._grid, self._values, slice(None, None, stride)
        self._coded = slice(None) if grid.skipped is None else ~grid.skipped.ravel()[self._picks]
        self._own = values.reshape(-1)[self._picks][self._coded].astype(np.float64)

    def _decoded(self, quantized: Quantized) -> NDArray[np.float64]:
        return quantized.values(self._picks)[self._coded].astype(np.float64)

    def _size(self) -> float:
        return abs(self._mean(self._own))

    def _mean(self, values: NDArray[np.float64]) -> float:
        return float(values.sum()) / self._bound / max(values.size, 1)
