"""Convolution and transposed convolution for CPUs, in any number of dimensions.

A tile of outputs, some pixels of one row by some channels, stays in registers while the window
passes over it. Padding and dilation are never materialised: a tap that would meet a zero is
skipped. In a transposed convolution, outputs a `period` apart use the same taps, so a tile takes
its pixels from one such phase.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from taria import lang as kl
from taria.dsl._conv import Axis, Tile

# Long rows are cut into programs of this many tiles, so that 1-D work also spreads over cores.
_TILES_PER_PROGRAM = 32
# Above this, the weights of all channel blocks do not stay in a core's L2 cache together.
_CACHED_WEIGHTS = 64 * 1024

_Sums = list[list[kl.Variable]]


@dataclass(frozen=True)
class _Window:
    """An axis with its sizes. A `position` counts along the dilated input."""

    axis: Axis
    taps: int
    size: int

    def position(self, output: kl.Value, tap: kl.Operand) -> kl.Value:
        return output * self.axis.stride - self.axis.low + tap * self.axis.kernel_dilation

    def meetings(self, output: kl.Value) -> Iterator[tuple[kl.Value, kl.Value]]:
        """Loop over the taps that miss the holes of the dilated input, and the input each meets.

        They solve tap * kernel_dilation ≡ -position(output, 0), modulo input_dilation.
        """
        dilation = self.axis.input_dilation
        shared = math.gcd(self.axis.kernel_dilation, dilation)
        spacing = dilation // shared
        inverse = pow(self.axis.kernel_dilation // shared, -1, spacing)
        gap = -self.position(output, 0)
        first = kl.select(gap % shared == 0, gap // shared * inverse % spacing, self.taps)
        for tap in kl.loop(first, self.taps, spacing):
            yield tap, self.position(output, tap) // dilation

    def holds(self, coordinate: kl.Value) -> kl.Value:
        return (coordinate >= 0) & (coordinate < self.size)


def tiled_conv(
    x: kl.Ref, weights: kl.Ref, y: kl.Ref, *, axes: Any, groups: int, features: int, tile: Any
) -> None:
    tile = Tile(*tile)
    runs, blocks, *taps = weights.shape[:-3]
    windows = list(map(_Window, map(Axis._make, axes), taps, x.shape[1:-1]))
    batch, *outer_sizes, width, _ = y.shape
    period = windows[-1].axis.period
    tile_span = tile.pixels * period
    program_span = tile_span * _TILES_PER_PROGRAM

    # Whichever of the weights and the input is costlier to fetch again changes slowest.
    places = (batch, *outer_sizes, kl.ceil_div(width, program_span))
    if weights.size > _CACHED_WEIGHTS:
        run, block, image, *row, part = kl.programs(runs, blocks, *places)
    else:
        image, *row, part, run, block = kl.programs(*places, runs, blocks)
    work = _Row(x, weights, y, tile, windows, run, block, image, row)

    start = part * program_span
    for corner in kl.loop(start, kl.minimum(start + program_span, width), tile_span):
        for first in kl.loop(corner, kl.minimum(corner + period, width)):
            with kl.when(work.is_interior(first)) as otherwise:
                work.compute(first, at_edge=False)
            with otherwise():
                work.compute(first, at_edge=True)


@dataclass(frozen=True)
class _Row:
    """One block of channels in one row of the output."""

    x: kl.Ref
    weights: kl.Ref
    y: kl.Ref
    tile: Tile
    windows: Sequence[_Window]
    run: kl.Value
    block: kl.Value
    image: kl.Value
    row: Sequence[kl.Value]

    def is_interior(self, first: kl.Value) -> kl.Value:
        """Whether the tile that starts at column `first` is whole and reads no padding."""
        window = self.windows[-1]
        last = first + (self.tile.pixels - 1) * window.axis.period
        end = (window.size - 1) * window.axis.input_dilation
        return (
            (window.position(first, 0) >= 0)
            & (window.position(last, window.taps - 1) <= end)
            & (last < self.y.shape[-2])
        )

    def compute(self, first: kl.Value, *, at_edge: bool) -> None:
        tile, window = self.tile, self.windows[-1]
        zero = kl.full(self.y.type * tile.lanes, 0)
        sums = [[kl.Variable(zero) for _ in range(tile.vectors)] for _ in range(tile.pixels)]
        for outer_taps, input_row in _input_rows(self.windows[:-1], self.row):
            for tap, column in window.meetings(first):
                columns = [column + pixel * window.axis.step for pixel in range(tile.pixels)]
                accumulate = self._accumulate_at_edge if at_edge else self._accumulate
                accumulate(sums, (*outer_taps, tap), input_row, columns)
        for pixel, pixel_sums in enumerate(sums):
            column = first + pixel * window.axis.period
            if at_edge:
                with kl.when(column < self.y.shape[-2]):
                    self._store(pixel_sums, column)
            else:
                self._store(pixel_sums, column)

    def _accumulate(
        self,
        sums: _Sums,
        taps: Sequence[kl.Value],
        row: Sequence[kl.Value],
        columns: list[kl.Value],
    ) -> None:
        """Add one tap's products, over all input channels. This loop is where the time goes."""
        tile = self.tile
        *outer, steps, _, _ = self.weights.shape
        weights = self.weights.reshape(*outer, steps, tile.vectors, tile.lanes)
        for step in kl.loop(0, steps, unroll=steps if steps <= 4 else 2):
            filters = [
                weights.load(self.run, self.block, *taps, step, vector, 0, lanes=tile.lanes)
                for vector in range(tile.vectors)
            ]
            for column, pixel_sums in zip(columns, sums, strict=True):
                inputs = self._inputs((self.image, *row, column), self.run * steps + step)
                for total, value, weight in zip(pixel_sums, inputs, filters, strict=True):
                    if total.value.type.is_float:
                        total.value = kl.fma(value, weight, total.value)
                    else:
                        total.value += kl.dot_pairs(weight, value)

    def _accumulate_at_edge(
        self,
        sums: _Sums,
        taps: Sequence[kl.Value],
        row: Sequence[kl.Value],
        columns: list[kl.Value],
    ) -> None:
        """Read the nearest real pixel in place of padding, then take back what it added.

        That keeps tests out of the inner loop, and unlike a zero weight it lets no NaN through.
        """
        window = self.windows[-1]
        before = [[total.value for total in pixel_sums] for pixel_sums in sums]
        nearest = [kl.minimum(kl.maximum(column, 0), window.size - 1) for column in columns]
        self._accumulate(sums, taps, row, nearest)
        for column, pixel_sums, earlier in zip(columns, sums, before, strict=True):
            is_real = window.holds(column)
            for total, old in zip(pixel_sums, earlier, strict=True):
                total.value = kl.select(is_real, total.value, old)

    def _inputs(self, pixel: Sequence[kl.Value], step: kl.Value) -> list[kl.Value]:
        """What each of a pixel's vectors of weights is multiplied by."""
        tile = self.tile
        if tile.along == "groups":
            channels = range(0, tile.outputs, tile.lanes)
            start = self.block * tile.outputs
            return [self.x.load(*pixel, start + offset, lanes=tile.lanes) for offset in channels]
        return [self.x.load(*pixel, step * tile.inputs, lanes=tile.inputs)] * tile.vectors

    def _store(self, pixel_sums: list[kl.Variable], column: kl.Value) -> None:
        run_length = self.y.shape[-1] // self.weights.shape[0]
        is_ragged = run_length % self.tile.outputs != 0
        for vector, total in enumerate(pixel_sums):
            value = kl.sum_lanes(total.value) if self.tile.along == "inputs" else total.value
            channel = self.block * self.tile.outputs + vector * value.type.lanes
            position = (self.image, *self.row, column, self.run * run_length + channel)
            self.y.store(*position, value=value, count=run_length - channel if is_ragged else None)


def _input_rows(
    windows: Sequence[_Window], output_row: Sequence[kl.Value]
) -> Iterator[tuple[tuple[kl.Value, ...], tuple[kl.Value, ...]]]:
    """Loop over the taps of the outer axes that meet real input, with the row that each meets."""
    if not windows:
        yield (), ()
        return
    for tap, coordinate in windows[0].meetings(output_row[0]):
        with kl.when(windows[0].holds(coordinate)):
            for taps, row in _input_rows(windows[1:], output_row[1:]):
                yield (tap, *taps), (coordinate, *row)
