"""Writing and reading a stream: each lane's state and length, then each lane's words."""

from collections.abc import Callable, Iterator

from taria import lang as kl
from taria._codecs._field import _format as fmt
from taria._codecs._field._model._bits import Crew, divide, iota, lanes
from taria._codecs._field._model._rans import LOW, Decoder, Encoder, Tables
from taria.lang import Ref, Value, i16, i32, u16

Lasts = kl.In[i16, "tables", fmt.TOKENS]
Entries = kl.In[i32, "tables", fmt.TOKENS]
Heads = kl.Out[i32, 3, fmt.MOST_LANES]
STATE, CURSOR, END = range(3)  # The rows of the lanes' heads.
_HEADER_WORDS = 3
_MOST_WORDS = 0xFFFF  # In a lane.


def own_lanes(count: Value) -> Iterator[Value]:
    """Launch the kernel, and loop over the first lane of each of this thread's vectors."""
    crew = Crew(on_cpu=4, on_gpu=fmt.MOST_LANES)
    return (item * lanes() for item, _ in crew.share(divide(count, lanes())))


def own_positions(
    lane: Value, count: Value, origin: kl.Operand, symbols: Value, *, backwards: bool = False
) -> Iterator[Value]:
    """Loop over a lane's symbols in a run. Each group of lanes takes one stretch of it."""
    vectors = divide(symbols + fmt.GROUP - 1, fmt.GROUP)
    each = divide(vectors * fmt.GROUP + count - fmt.GROUP, count)
    first = divide(lane, fmt.GROUP) * each
    stop = kl.minimum(first + each, vectors)
    for turn in kl.loop(first, stop):
        vector = first + stop - 1 - kl.cast(i32, turn) if backwards else kl.cast(i32, turn)
        yield origin + vector * fmt.GROUP + (lane & fmt.GROUP - 1)


def encoding(
    tables: Tables, words: Ref, heads: Ref, count: Value
) -> Iterator[tuple[Value, Callable[[Value, Value], None]]]:
    """Loop over this thread's lanes, with a function that takes their symbols and contexts."""
    for lane in own_lanes(count):
        room = kl.minimum(divide(words.size, count) - _HEADER_WORDS, _MOST_WORDS)
        start = (lane + iota()) * room
        encoder = Encoder(tables, words, start, start + room - 1)
        yield lane, encoder.put
        # A lane that has run out of room ends before it starts.
        end = kl.select(encoder.cursor.value > start, start + room, 0)
        for row, value in enumerate((encoder.state.value, encoder.cursor.value + 1, end)):
            heads.store(row, lane, value=kl.cast(i32, value))


def decoding(
    tables: Tables, words: Ref, heads: Ref, count: Value
) -> Iterator[tuple[Value, Callable[[Value], Value]]]:
    """Loop over this thread's lanes, with a function from their contexts to their symbols."""
    for lane in own_lanes(count):
        state, cursor = (heads.load(row, lane, lanes=lanes()) for row in (STATE, CURSOR))
        decoder = Decoder(tables, words, state, cursor)
        yield lane, decoder.take
        heads.store(STATE, lane, value=kl.cast(i32, decoder.state.value))
        heads.store(CURSOR, lane, value=decoder.cursor.value)


@kl.kernel(guarded=False, zeroed=False)
def pack(
    settings: kl.Ref,
    words: kl.In[i16, "room"],
    heads: kl.In[i32, 3, fmt.MOST_LANES],
    stream: kl.Out[i16, "room"],
    length: kl.Out[i32, 1],
    *,
    lanes_at: int,
) -> None:
    """Join the lanes. The length is in words, or -1 if a lane had too many."""
    (lane,), (thread, block_size) = kl.programs(fmt.MOST_LANES), kl.thread_id()
    count = kl.cast(kl.index, settings.reshape(settings.size)[lanes_at])

    def size_of(lane: Value) -> Value:
        return kl.cast(kl.index, heads[END, lane] - heads[CURSOR, lane])

    with kl.when(lane < count):
        start, fits = kl.Variable(_HEADER_WORDS * count), kl.Variable(size_of(lane) >= 0)
        for earlier in kl.loop(0, lane):
            start.value += kl.maximum(size_of(earlier), 0)
            fits.value &= size_of(earlier) >= 0
        source, size = kl.cast(kl.index, heads[CURSOR, lane]), size_of(lane)
        for word in kl.loop(thread, size, block_size):
            stream[start.value + word] = words[source + word]
        with kl.when(thread == 0):
            for n, half in enumerate((heads[STATE, lane], heads[STATE, lane] >> 16, size)):
                stream[_HEADER_WORDS * lane + n] = kl.cast(i16, half)
            with kl.when(lane == count - 1):
                length[0] = kl.cast(i32, kl.select(fits.value, start.value + size, -1))


@kl.kernel(guarded=False, zeroed=False)
def unpack(settings: kl.Ref, stream: kl.In[i16, "words"], heads: Heads, *, lanes_at: int) -> None:
    kl.programs(1)
    count = settings.reshape(settings.size)[lanes_at]

    def word(position: Value) -> Value:
        return kl.cast(i32, kl.cast(u16, stream[kl.minimum(position, stream.size - 1)]))

    with kl.when(kl.thread_id()[0] == 0):
        cursor = kl.Variable(_HEADER_WORDS * count)
        for lane in kl.loop(0, count):
            low, high, size = (word(_HEADER_WORDS * lane + n) for n in range(_HEADER_WORDS))
            heads[STATE, lane], heads[CURSOR, lane] = low | high << 16, cursor.value
            cursor.value += size
            heads[END, lane] = cursor.value


@kl.kernel(guarded=False, zeroed=False)
def check_end(
    settings: kl.Ref,
    heads: kl.In[i32, 3, fmt.MOST_LANES],
    length: kl.Out[i32, 1],
    *,
    lanes_at: int,
) -> None:
    """The stream's length in words, or -1 unless every lane is back where an encoder starts."""
    kl.programs(1)
    count = settings.reshape(settings.size)[lanes_at]
    with kl.when(kl.thread_id()[0] == 0):
        is_whole = kl.Variable(True)
        for lane in kl.loop(0, count):
            is_whole.value &= (heads[STATE, lane] == LOW) & (
                heads[CURSOR, lane] == heads[END, lane]
            )
        length[0] = kl.select(is_whole.value, heads[END, count - 1], -1)
