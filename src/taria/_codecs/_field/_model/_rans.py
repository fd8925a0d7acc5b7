"""One thread's lanes of the entropy coder: rANS over 32 tokens, raw bits and an escape.

`taria.entropy` takes all its table indexes before it starts. This coder stops after each pass,
since the next one's tables depend on what it decoded.
"""

from dataclasses import dataclass

from taria import lang as kl
from taria._codecs._field import _format as fmt
from taria._codecs._field._model._bits import variable
from taria.kernels._rans._lanes import divide_state
from taria.lang import Operand, Ref, Value, i16, i32, u16, u32

LOW = 1 << 16  # The least state, and every lane's first.
_TOTAL = 1 << fmt.PRECISION
# An escaped number is sent without its top bit, after its length: in two bits, or five more.
_SHORTEST, _LONG = 4, 3
_ESCAPE_OFFSET = fmt.ESCAPE - (1 << _SHORTEST)


@dataclass(frozen=True)
class Tables:
    """For each table and token: its last slot; and its frequency above its first slot."""

    lasts: Ref
    entries: Ref

    def entry(self, position: Value) -> Value:
        return kl.cast(u32, self.entries.reshape(self.entries.size)[position])

    def find(self, table: Value, slot: Value) -> list[Value]:
        """The position of the entry that holds each slot. A CPU compares a whole table at once."""
        lasts = self.lasts.reshape(self.lasts.size)
        first, slot = table * fmt.TOKENS, kl.cast(i32, slot)
        if kl.on_gpu():
            for bit in reversed(range(fmt.TOKENS.bit_length() - 1)):
                first += kl.cast(i32, kl.cast(i32, lasts[first + (1 << bit) - 1]) < slot) << bit
            return [first]
        found = []
        for key in kl.cast(u32, first << 16 | slot):
            is_passed = lasts.load(key >> 16, lanes=fmt.TOKENS) < kl.cast(i16, key)
            found.append((key >> 16) + kl.sum_lanes(kl.cast(u32, is_passed)))
        return found


class OneTable(Tables):
    """In place of `lasts` it has the token of every slot, which spares the search."""

    def find(self, table: Value, slot: Value) -> list[Value]:
        return [kl.cast(u32, kl.cast(kl.u8, self.lasts[own])) for own in slot]


def _split(context: Value) -> tuple[Value, Value]:
    return context & (1 << fmt.TABLE_BITS) - 1, kl.cast(u32, context >> fmt.TABLE_BITS)


def _mask(bits: Value) -> Value:
    return (1 << bits) - 1


class Encoder:
    """Takes symbols last first, and writes words downwards from `end`, but never below `start`."""

    def __init__(self, tables: Tables, words: Ref, start: Value, end: Value) -> None:
        self._tables, self._words, self._start = tables, words, start
        self.state, self.cursor = variable(LOW, u32), variable(end)

    def put(self, symbol: Value, context: Value) -> None:
        table, raw_bits = _split(context)
        centred = symbol + kl.cast(i32, 1 << raw_bits >> 1)
        high = centred >> kl.cast(i32, raw_bits)
        number = kl.cast(u32, high << 1 ^ high >> 31)
        first = table * fmt.TOKENS
        entry = variable(
            self._tables.entry(first + kl.cast(i32, kl.minimum(number, fmt.ESCAPE))), u32
        )
        with kl.when(kl.any_lane(raw_bits != 0)):
            self._put_bits(kl.cast(u32, centred), raw_bits)
        escapes = (number >= fmt.ESCAPE) | (entry.value >> 16 == 0)
        with kl.when(kl.any_lane(escapes)):
            self._put_escaped(number, escapes)
            entry.value = kl.select(escapes, self._tables.entry(first + fmt.ESCAPE), entry.value)
        frequency = entry.value >> 16
        kept = self._make_room(self.state.value >> 32 - fmt.PRECISION >= frequency)
        coded = kept + divide_state(kept, frequency) * (_TOTAL - frequency)
        self.state.value = coded + (entry.value & 0xFFFF)

    def _put_escaped(self, number: Value, escapes: Value) -> None:
        def if_escaped(bits: Operand) -> Value:
            return kl.select(escapes, bits, kl.full(u32, 0))

        # A token that its table lacks is sent as the one length that no other number has.
        is_small = number < fmt.ESCAPE
        rest = kl.select(is_small, number, number - _ESCAPE_OFFSET)
        length = kl.select(is_small, 5, 31 - kl.leading_zeros(rest))
        short = kl.select(is_small, _LONG, kl.minimum(length - _SHORTEST, _LONG))
        self._put_bits(rest >> 16, if_escaped(kl.maximum(length, 16) - 16))
        self._put_bits(rest, if_escaped(kl.minimum(length, 16)))
        self._put_bits(kl.select(is_small, 0, length), if_escaped(5 * kl.cast(u32, short == _LONG)))
        self._put_bits(short, if_escaped(2))

    def _put_bits(self, value: Value, bits: Value) -> None:
        kept = self._make_room(self.state.value >> 16 >> 16 - bits != 0)
        self.state.value = kept << bits | value & _mask(bits)

    def _make_room(self, is_full: Value) -> Value:
        state = self.state.value
        with kl.when(kl.any_lane(is_full)):
            # A word that is not due is written too, and later written over.
            self._words[self.cursor.value] = kl.cast(i16, state)
            self.cursor.value = kl.maximum(self.cursor.value - kl.cast(i32, is_full), self._start)
        return kl.select(is_full, state >> 16, state)


class Decoder:
    """Reads untrusted words: no position, whatever they say, leaves the buffer."""

    def __init__(self, tables: Tables, words: Ref, state: Value, cursor: Value) -> None:
        self._tables, self._words = tables, words
        self.state, self.cursor = variable(kl.cast(u32, state), u32), variable(cursor)

    def take(self, context: Value) -> Value:
        table, raw_bits = _split(context)
        slot = self.state.value & _TOTAL - 1
        found = self._tables.find(table, slot)
        entry = kl.stack([self._tables.entry(position) for position in found])
        self._refill((entry >> 16) * (self.state.value >> fmt.PRECISION) + slot - (entry & 0xFFFF))
        number = variable(kl.cast(u32, kl.stack(found)) & fmt.ESCAPE, u32)
        with kl.when(kl.any_lane(number.value == fmt.ESCAPE)):
            escapes = number.value == fmt.ESCAPE
            number.value = kl.select(escapes, self._take_escaped(escapes), number.value)
        symbol = variable(number.value >> 1 ^ 0 - (number.value & 1), u32)
        with kl.when(kl.any_lane(raw_bits != 0)):
            centred = symbol.value << raw_bits | self._take_bits(raw_bits)
            symbol.value = centred - (1 << raw_bits >> 1)
        return kl.cast(i32, symbol.value)

    def _take_escaped(self, escapes: Value) -> Value:
        def take(bits: Operand) -> Value:
            return self._take_bits(kl.select(escapes, bits, kl.full(u32, 0)))

        short = take(2)
        length = kl.select(
            short == _LONG, take(5 * kl.cast(u32, short == _LONG)), short + _SHORTEST
        )
        is_small = length == 0
        low = take(kl.select(is_small, 5, kl.minimum(length, 16)))
        rest = low | take(kl.maximum(length, 16) - 16) << 16
        return kl.select(is_small, rest, (rest | 1 << length) + _ESCAPE_OFFSET)

    def _take_bits(self, bits: Value) -> Value:
        value = self.state.value & _mask(bits)
        self._refill(self.state.value >> bits)
        return value

    def _refill(self, state: Value) -> None:
        is_low, self.state.value = state < LOW, state
        with kl.when(kl.any_lane(is_low)):
            position = kl.minimum(self.cursor.value, kl.cast(i32, self._words.size) - 1)
            word = kl.cast(u32, kl.cast(u16, self._words[position]))
            self.state.value = kl.select(is_low, state << 16 | word, state)
            self.cursor.value += kl.cast(i32, is_low)
