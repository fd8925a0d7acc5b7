"""Choosing a convolution's register tile, by a small model of the core."""

import math
from collections.abc import Iterator

from taria.dsl._conv import Tile
from taria.targets import VectorUnit

# In issue slots: a core starts two FMAs and two loads a cycle, and an FMA takes four cycles.
_FMA_LATENCY = 8
# Weights stream from L2, which sustains about 21 bytes a cycle while the FMAs run.
_WEIGHT_LANE = 3 / 8
_SUM_LANES = 8
# At an edge each pixel needs its own address, in a general register.
_MOST_PIXELS = 12


def choose_tile(
    unit: VectorUnit, *, width: int, taps: int, inputs: int, outputs: int, groups: int
) -> Tile:
    """The cheapest tile for a row of `width` pixels. Channels are counted within a group."""

    def cost(tile: Tile) -> float:
        channels = outputs * groups // tile.packed_groups(groups)
        blocks = tile.packed_groups(groups) * math.ceil(channels / tile.outputs)
        fmas = tile.pixels * tile.vectors
        weight_loads = tile.vectors * max(1, tile.lanes * _WEIGHT_LANE)
        loads = (fmas if tile.along == "groups" else tile.pixels) + weight_loads
        step = max(fmas, loads, _FMA_LATENCY) + loads / 8  # Loads overlap, but are not free.
        finish = fmas * (_SUM_LANES if tile.along == "inputs" else 1)
        steps = taps * inputs // tile.inputs
        return blocks * math.ceil(width / tile.pixels) * (steps * step + finish)

    return min(_candidates(unit, inputs, outputs, groups), key=cost)


def _candidates(unit: VectorUnit, inputs: int, outputs: int, groups: int) -> Iterator[Tile]:
    widths = [1 << bit for bit in range((unit.width // 4).bit_length())]
    for pixels in range(1, _MOST_PIXELS + 1):
        # Registers hold the sums, one step's weights, and an input.
        for vectors in range(1, (unit.registers - 1) // (pixels + 1) + 1):
            for lanes in widths:
                yield Tile(pixels, vectors, lanes, "outputs")
                if inputs % lanes == 0:
                    yield Tile(pixels, vectors, lanes, "inputs")
                if inputs == outputs == 1 and groups % (vectors * lanes) == 0:
                    yield Tile(pixels, vectors, lanes, "groups")
