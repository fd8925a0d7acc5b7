"""From a point's decoded neighbours to its prediction, and the table that codes its residual."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

from taria import lang as kl
from taria.codecs._field import _format as fmt
from taria.codecs._field._format import LOG_BITS, Preset, Step
from taria.codecs._field._model._bits import Crew, clamp, exp2, lanes, log2, put, variable
from taria.codecs._field._model._pyramid import ACTIVITIES, VALUES, Plan, Row, own_runs, read_step
from taria.lang import Ref, Value, i16, i32

ONE = 1 << LOG_BITS
STEP = 1 << fmt.SIZE_BITS  # One step of the quantizer, as a size.
LEAST_SIZE = STEP // 16
# An activity is the logarithm of a size, less its pass's gain. These bits below it are 1 if its
# point was skipped, so that a sum of activities also counts those.
FLAG_BITS = 4
BLOCK = 4  # Outputs of a layer that are summed together.
GATE_BITS = LOG_BITS + 3


def each_preset(step: Step) -> Iterator[tuple[int, Preset]]:
    """Trace the loop's body for every preset. In a pass, the plan's own runs."""
    for number, preset in enumerate(fmt.PRESETS.values()):
        with kl.when((step.kind >= 0) & (step.preset == number)):
            yield number, preset


@dataclass(frozen=True)
class Neighbours:
    """The pairs of decoded points on opposite sides of a vector of points, nearest first."""

    pyramid: Ref
    starts: Sequence[tuple[Value, Value]]
    cell: Value

    def pair(self, plane: int, number: int) -> list[Value]:
        return [
            self.pyramid.load(plane, at + self.cell, lanes=lanes()) for at in self.starts[number]
        ]

    def total(self, plane: int, number: int) -> Value:
        after, before = self.pair(plane, number)
        return after + before

    def activity(self) -> tuple[Value, Value]:
        """The mean over the nearest eight, and how many of those were skipped."""
        total = reduce(operator.add, (self.total(ACTIVITIES, number) for number in range(4)))
        return total >> FLAG_BITS + 3, total & (1 << FLAG_BITS) - 1

    def filtered(self, coefficients: Sequence[Value], bits: Value) -> Value:
        """The nearest pair's mean, plus a multiple of each other's difference from it."""
        nearest = self.total(VALUES, 0)
        # The terms may wrap. Their sum is small.
        change = nearest * -sum(coefficients)
        for number, coefficient in enumerate(coefficients, 1):
            change += self.total(VALUES, number) * coefficient
        return nearest + (change >> bits) + 1 >> 1


def as_log(statistic: Value) -> Value:
    return statistic << LOG_BITS - fmt.STATISTIC_BITS


def expect(activity: Value, gain: Value) -> tuple[Value, Value]:
    """The size that a residual should have: its logarithm in steps, and the size."""
    level = clamp(activity + as_log(gain), -4 * ONE, 16 * ONE)
    return level, exp2(level + fmt.SIZE_BITS * ONE)


@dataclass(frozen=True)
class Outlook:
    """What is known of a vector of points before the network runs."""

    linear: Value
    level: Value
    size: Value
    features: list[Value]
    terms: list[Value]  # What the network's gates may add to the prediction.


def look(around: Neighbours, row: Row, filter: Sequence[Value], preset: Preset) -> Outlook:
    """Features are logarithms of sizes over the expected one, so the data's scale cancels."""
    step, (activity, skipped) = row.step, around.activity()
    linear = around.filtered(filter[: preset.pairs - 1], step.filter_bits + filter[fmt.EXTRA_BITS])
    level, size = expect(activity, filter[fmt.GAIN])
    to_units = fmt.SIZE_BITS - step.step_bits
    floor = (size >> to_units + 1) + 1

    def feature(length: Value) -> Value:
        return log2(length + floor) - (level + step.step_bits * ONE)

    count = preset.detail or 2
    bends = [around.total(VALUES, n) - 2 * linear for n in range(max(count, preset.gates))]
    slopes = [abs(a - b) for a, b in (around.pair(VALUES, n) for n in range(count))]
    excess = clamp(level - as_log(filter[fmt.SCALE]), -8 * ONE, 8 * ONE)
    distances = _distances_to_edges(row, around.cell)
    # Beyond an edge the neighbours are mirrored, which suits the filter badly.
    nearest = (kl.select(step.halved >= 3 - n, each, 3) for n, each in enumerate(distances))
    nearness = 3 - kl.minimum(reduce(kl.minimum, nearest), 3)
    features = [
        kl.minimum(level, 4 * ONE),
        excess,
        excess * filter[fmt.TRUST] >> fmt.STATISTIC_BITS,
        as_log(filter[fmt.TRUST]),
        skipped * (ONE // 4),
        nearness * (ONE // 2),
    ]
    if preset.detail:
        features.append(kl.minimum(log2(step.symbols) - 12 * ONE >> 1, 0))
        for distance in distances:
            is_near = kl.cast(i32, distance < 3)
            features += [kl.cast(i32, distance == 0) * ONE, is_near * distance * (ONE // 2)]
        for n in range(count):
            nearby = clamp((around.total(ACTIVITIES, n) >> FLAG_BITS + 1) - activity, -1024, 1024)
            features += [nearby, feature(slopes[n]), feature(abs(bends[n]))]
        signed = log2(abs(bends[0]) + floor) - log2(floor)
        features.append(kl.select(bends[0] < 0, -signed, signed))
    else:
        features += [feature(slopes[0] + slopes[1]), feature(abs(bends[0]) + abs(bends[1]))]
    # Bounded by the expected size, a poor correction cannot spoil a good filter. None is a
    # constant, which would build up from level to level wherever residuals round to zero.
    limit = kl.minimum(12 * size + STEP >> to_units, 1 << 14) << 2 * nearness
    terms = [clamp(bend, -limit, limit) for bend in bends[: preset.gates]]
    vectors = [kl.full(i32 * lanes(), feature) for feature in features]
    return Outlook(linear, level, size, vectors, terms)


def _distances_to_edges(row: Row, cell: Value) -> list[Value]:
    """Along the level's axes, from roughest to smoothest."""
    step = row.step
    axes = zip((row.z, row.y, row.columns(cell)), (step.nz, step.ny, step.nx), strict=True)
    z, y, x = (kl.minimum(at, size - 1 - at) for at, size in axes)
    order = step.rough, step.middle, step.smooth
    return [kl.select(axis == 2, x, kl.select(axis == 1, y, z)) for axis in order]


def run_network(features: list[Value], weights: Ref, kind: Value, preset: Preset) -> list[Value]:
    """Dense layers on pairs of 16-bit numbers. `_weights.pack` gives the order of `weights`."""
    memory = kl.scratch(i32, sum(preset.widths) // 2, lanes())

    def store(slot: Any, low: Value, high: Value) -> None:
        memory.store(slot, 0, value=low & 0xFFFF | high << 16)

    def sums(first_input: int, inputs: int, start: Any, count: int) -> list[Value]:
        totals = [weights[kind, start + n] for n in range(count)]
        for slot in range(inputs // 2):
            pair = memory.load(first_input + slot, 0, lanes=lanes())
            for n in range(count):
                totals[n] += kl.dot_pairs(pair, weights[kind, start + (slot + 1) * count + n])
        return [total >> fmt.WEIGHT_BITS for total in totals]

    for slot, pair in enumerate(zip(features[::2], features[1::2], strict=True)):
        store(slot, *pair)
    first_input = start = 0
    for inputs, outputs in pairwise(preset.widths[:-1]):
        per_output = inputs // 2 + 1
        for block in kl.loop(0, outputs // BLOCK):
            totals = sums(first_input, inputs, start + block * BLOCK * per_output, BLOCK)
            units = [clamp(total, 0, 0x7FFF) for total in totals]
            for n in range(0, BLOCK, 2):
                store(first_input + (inputs + n) // 2 + block * (BLOCK // 2), *units[n : n + 2])
        first_input, start = first_input + inputs // 2, start + outputs * per_output
    inputs, outputs = preset.widths[-2:]
    count = min(outputs, BLOCK)
    blocks = (start + first * (inputs // 2 + 1) for first in range(0, outputs, count))
    return [total for block in blocks for total in sums(first_input, inputs, block, count)]


def choose_context(log_scale: Value, shape: Value) -> Value:
    scale = log_scale - fmt.SMALLEST_OCTAVE * ONE >> LOG_BITS - fmt.SCALE_BITS
    octave = 1 << fmt.SCALE_BITS
    scale = clamp(scale, 0, fmt.PLAIN_SCALES + fmt.MOST_RAW_BITS * octave - 1)
    raw_bits = kl.maximum(scale - fmt.PLAIN_SCALES + octave >> fmt.SCALE_BITS, 0)
    scale = kl.minimum(scale, fmt.SCALES - octave + (scale & octave - 1))
    shape = clamp((shape >> LOG_BITS) + fmt.SHAPES // 2, 0, fmt.SHAPES - 1)
    return 1 + scale * fmt.SHAPES + shape | raw_bits << fmt.TABLE_BITS


def read_filter(symbols: Ref, step: Value) -> list[Value]:
    return [symbols[step * fmt.FILTER + n] for n in range(fmt.FILTER)]


@kl.kernel(guarded=False)
def predict(
    plan: Plan,
    best: kl.In[i32, fmt.KINDS, "best"],
    fast: kl.In[i32, fmt.KINDS, "fast"],
    mask: kl.In[i16, "words"],
    symbols: kl.In[i32, "symbols"],
    pyramid: kl.InOut[i32, 2, "cells"],
    contexts: kl.InOut[i16, "symbols"],
    *,
    step: Value,
) -> None:
    """Leave each point's prediction and expected size in its cell. Both directions share this."""
    crew, own = Crew.for_points(symbols.size), read_step(plan, step)
    for number, preset in each_preset(own):
        filter = read_filter(symbols, step)
        for run in own_runs(crew, own):
            starts = run.row.neighbours(plan, step, preset.pairs)
            for cell in run.cells():
                around, is_coded = Neighbours(pyramid, starts, cell), ~run.row.read_mask(mask, cell)
                # A skipped point still gets a value, so that its neighbours need no special case.
                mean, activity = (variable(around.total(p, 0) >> 1) for p in (VALUES, ACTIVITIES))
                context = variable(fmt.SILENT)
                with kl.when(kl.any_lane(is_coded)):
                    seen = look(around, run.row, filter, preset)
                    weights = (best, fast)[number]
                    scale, shape, *gates = run_network(seen.features, weights, own.kind, preset)
                    change = sum(gate * term for gate, term in zip(gates, seen.terms, strict=True))
                    corrected = seen.linear + (change + (1 << GATE_BITS - 1) >> GATE_BITS)
                    chosen = choose_context(seen.level + scale, shape)
                    mean.value = kl.select(is_coded, corrected, mean.value)
                    activity.value = kl.select(is_coded, seen.size, activity.value)
                    context.value = kl.select(is_coded, chosen, fmt.SILENT)
                position = kl.cast(kl.index, run.row.start) + cell
                pyramid.store(VALUES, position, value=mean.value)
                pyramid.store(ACTIVITIES, position, value=activity.value)
                put(contexts, run.symbol(cell), context.value, run.room(cell))
