"""Decoding on a GPU, in one launch. `dsl/_rans/_decode.py` has what it must compute."""

from dataclasses import dataclass
from typing import NamedTuple

from taria import lang as kl
from taria.dsl._rans import _compact
from taria.dsl._rans import _format as fmt
from taria.kernels._rans._lanes import as_rows, clamp_lane_bits, clamp_unsigned
from taria.kernels._rans._threads import CHUNK, RING, Block, Lane
from taria.lang import Ref, Value, f32, i16, i32, u16, u32

_TWO_TO_23 = 0x4B000000  # As an f32. A small integer in its low bits is added to it.


class _Entry(NamedTuple):
    number: Value  # Within its table.
    start: Value
    stop: Value


@dataclass(frozen=True)
class _Table:
    edges: Ref
    guide: Ref
    first: Value
    size: Value
    low: Value
    buckets: Value

    def guess(self, slot: Value) -> tuple[_Entry, Value]:
        """The entry that the guide leads to, and whether that holds the slot."""
        side = slot >> (fmt.PRECISION - 1)
        distance = kl.minimum(slot, fmt.WORD_MASK - slot)
        near = kl.bitcast(f32, distance | _TWO_TO_23) - float(2**23 - _compact.NEAREST)
        bucket = (kl.bitcast(i32, near) - _compact.NEAREST_BITS) >> self.buckets
        number = kl.cast(i32, self.guide[(self.buckets >> _compact.SHIFT_BITS) + side + 2 * bucket])
        at = kl.cast(kl.index, self.first + number)
        *starts, stop = (kl.cast(i32, self.edges[at + n]) for n in range(_compact.WINDOW + 1))
        stops = [*starts[1:], _unwrapped(stop)]
        found = _Entry(number, starts[0], stops[0])
        for n in range(1, _compact.WINDOW):
            later = _Entry(number + n, starts[n], stops[n])
            found = _Entry(*map(kl.select, [slot >= later.start] * 3, later, found))
        return found, (slot >= starts[0]) & (slot < stops[-1])

    def search(self, slot: Value) -> _Entry:
        bits = min(self.edges.size.bit_length(), fmt.PRECISION)
        found = kl.Variable(self.first)
        for done in kl.loop(0, bits, unroll=bits):  # Software Vulkan counts a loop's rounds.
            step = (1 << (bits - 1)) >> kl.cast(i32, done)
            tried = kl.minimum(found.value + step, self.first + self.size - 1)
            found.value = kl.select(kl.cast(i32, self.edges[tried]) <= slot, tried, found.value)
        start, stop = (kl.cast(i32, self.edges[found.value + n]) for n in (0, 1))
        return _Entry(found.value - self.first, start, _unwrapped(stop))


def _unwrapped(stop: Value) -> Value:
    return ((stop - 1) & fmt.WORD_MASK) + 1


class _Stream:
    """Untrusted words. No position, whatever they say, leaves the stream's row."""

    def __init__(self, words: Ref, number: Value, start: Value, count: kl.Operand) -> None:
        self.words, self.base = words.reshape(words.size), number * words.shape[1]
        self.available = kl.cast(i32, words.shape[1])
        self.origin = clamp_unsigned(kl.cast(u32, start) >> 1, self.available)
        first = kl.cast(i32, self.word(self.origin))
        self.lane_bits = clamp_lane_bits(first >> 8, count)
        self.is_sound = (first == fmt.VERSION | (self.lane_bits << 8)) & (start == 2 * self.origin)

    def word(self, position: Value) -> Value:
        at = self.base + kl.cast(kl.index, position)
        return kl.cast(u32, self.words.load(at, count=self.available - position))

    def pair(self, position: Value) -> Value:
        return self.word(position) | (self.word(position + 1) << 16)

    def header(self, lane: Value) -> Value:
        return self.origin + 1 + fmt.HEADER_WORDS * lane

    def end_of(self, lane: Value) -> Value:
        claimed = self.pair(self.header(lane) + 2)
        return self.origin + clamp_unsigned(claimed, self.available + 1 - self.origin)


class _Reader:
    """A lane's words. At the start of each round, the ring has all that the round may take.

    It counts from the last multiple of 16 bytes before the stream's row.
    """

    def __init__(self, block: Block, stream: _Stream, position: Value) -> None:
        self._block, self._stream = block, stream
        self._skew = kl.cast(i32, stream.base & (CHUNK - 1))
        self.cursor, self._fetched = (kl.Variable(position + self._skew) for _ in range(2))
        self.jump(position)

    @property
    def position(self) -> Value:
        return self.cursor.value - self._skew

    def peek(self) -> Value:
        ring, *at = self._block.ring(self.cursor.value)
        return kl.cast(u32, ring.load(*at))

    def jump(self, position: Value) -> None:
        kl.wait_copies()
        self.cursor.value = position + self._skew
        self._fetched.value = self.cursor.value & -CHUNK
        for _ in range(RING // CHUNK):
            self._fetch()
        kl.commit_copies()
        kl.wait_copies()

    def start_round(self) -> None:
        kl.wait_copies()
        with kl.when(self._fetched.value - self.cursor.value <= RING - CHUNK):
            self._fetch()
        kl.commit_copies()

    def _fetch(self) -> None:
        stream, position = self._stream, self._fetched.value - self._skew
        ring, *at = self._block.ring(self._fetched.value)
        source = stream.words.tile(stream.base + kl.cast(kl.index, position))
        kl.copy_async(ring.tile(*at), source, count=stream.available - position, aligned=True)
        self._fetched.value += CHUNK


def rans_decode(
    data: Ref,
    start: Ref,
    indexes: Ref,
    summaries: Ref,
    edges: Ref,
    guide: Ref,
    symbols: Ref,
    end: Ref,
    *,
    room: int,
) -> None:
    is_batch = bool(start.shape)
    indexes, symbols, start = (as_rows(each, is_batch) for each in (indexes, symbols, start))
    streams, count = indexes.shape
    words = data.view(u16).reshape(streams, data.shape[-1] // 2)
    block = Block(streams, count, room)
    summaries, edges, guide = map(block.near, (summaries, edges, guide))

    def stream_at(number: Value) -> _Stream:
        return _Stream(words, number, start[number, 0], count)

    for lane in block.lanes(lambda number: stream_at(number).lane_bits):
        stream = stream_at(lane.stream)
        decoder = _Decoder(block, stream, lane, summaries, edges, guide)
        decoder.run(indexes.row(lane.stream), symbols.row(lane.stream))
        length = 2 * stream.end_of((1 << lane.lane_bits) - 1)
        outcome = kl.select(stream.is_sound & decoder.is_whole(), length, fmt.BAD_STREAM)
        outcome = kl.select(decoder.worst_index.value < summaries.shape[0], outcome, fmt.BAD_INDEX)
        # As unsigned numbers, the faults are larger than any end.
        end.view(u32).atomic("max", lane.stream, value=kl.cast(u32, outcome))


class _Decoder:
    def __init__(
        self, block: Block, stream: _Stream, lane: Lane, summaries: Ref, edges: Ref, guide: Ref
    ) -> None:
        self._stream, self._lane = stream, lane
        self._summaries, self._edges, self._guide = summaries, edges, guide
        after_previous = stream.end_of(kl.maximum(lane.number - 1, 0))
        first = kl.select(lane.number == 0, stream.header(1 << lane.lane_bits), after_previous)
        self._reader = _Reader(block, stream, first)
        self._state = kl.Variable(stream.pair(stream.header(lane.number)))
        self.worst_index = kl.Variable(kl.full(u32, 0))

    def is_whole(self) -> Value:
        position, stream = self._reader.position, self._stream
        is_used_up = (position == stream.end_of(self._lane.number)) & (position <= stream.available)
        return is_used_up & (self._state.value == fmt.TOTAL)

    def run(self, indexes: Ref, symbols: Ref) -> None:
        lane, last = self._lane, kl.cast(i32, indexes.size) - 1

        def positions(first_step: Value) -> list[Value]:
            return [lane.origin + (first_step + n) * lane.width for n in range(CHUNK)]

        def fetch(first_step: Value) -> Value:
            return indexes[kl.minimum(kl.stack(positions(first_step)), last)]

        ahead, whole = kl.Variable(fetch(kl.full(i32, 0))), lane.steps & -CHUNK
        for first in kl.loop(0, whole, CHUNK):
            first = kl.cast(i32, first)
            tables = list(map(self._table, ahead.value))
            ahead.value = fetch(first + CHUNK)
            self._reader.start_round()
            for position, table in zip(positions(first), tables, strict=True):
                symbols[position] = self._step(table)
        kl.wait_copies()
        for step in kl.loop(whole, lane.steps):
            position = lane.origin + kl.cast(i32, step) * lane.width
            symbols[position] = self._step(self._table(indexes[position]))
        kl.wait_copies()

    def _table(self, index: Value) -> _Table:
        self.worst_index.value = kl.maximum(self.worst_index.value, kl.cast(u32, index))
        number = clamp_unsigned(index, self._summaries.shape[0] - 1)
        return _Table(
            self._edges, self._guide, *self._summaries.load(number, 0, lanes=4, aligned=True)
        )

    def _step(self, table: _Table) -> Value:
        """It goes ahead on the guess. One branch mends a wrong one, and reads an escaped value."""
        reader, state = self._reader, self._state.value
        cursor, word, slot = reader.cursor.value, reader.peek(), kl.cast(i32, state & fmt.WORD_MASK)

        def advance(entry: _Entry) -> Value:
            frequency, rest = (kl.cast(u32, n - entry.start) for n in (entry.stop, slot))
            rest += frequency * (state >> fmt.PRECISION)
            self._state.value = kl.select(rest < fmt.TOTAL, (rest << 16) | word, rest)
            reader.cursor.value = cursor + kl.cast(i32, rest < fmt.TOTAL)
            return table.low + entry.number

        guess, is_right = table.guess(slot)
        symbol, short_escape = kl.Variable(advance(guess)), table.size - 2
        with kl.when(~is_right | (guess.number >= short_escape)):
            symbol.value = advance(entry := table.search(slot))
            with kl.when(entry.number >= short_escape):
                raw, is_long = self._stream.pair(reader.position), entry.number > short_escape
                symbol.value = kl.select(
                    is_long, kl.cast(i32, raw), kl.cast(i32, kl.cast(i16, raw))
                )
                reader.jump(reader.position + 1 + kl.cast(i32, is_long))
        return symbol.value
