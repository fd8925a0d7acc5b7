"""Coding bytes that have no neighbours worth asking, such as the exponents of weights."""

from jax import Array

from taria import lang as kl
from taria._codecs._field import _format as fmt
from taria._codecs._field._model import _stream
from taria._codecs._field._model._bits import lanes
from taria._codecs._field._model._rans import OneTable, Tables
from taria._codecs._field._model._stream import Entries, Heads, Lasts
from taria.lang import i8, i16, i32

_COUNT, _LANES, _CENTRE, _RAW_BITS = range(4)
Settings = kl.In[i32, 4]
WORD_ROOM = f"n + {8 * fmt.MOST_LANES}"


def encode_bytes(data: Array, settings: Array, lasts: Array, entries: Array) -> tuple[Array, Array]:
    words, heads = write_bytes(settings, lasts, entries, data)
    return _stream.pack(settings, words, heads, lanes_at=_LANES)


def decode_bytes(
    stream: Array, size: Array, settings: Array, tokens: Array, entries: Array
) -> tuple[Array, Array]:
    heads = _stream.unpack(settings, stream, lanes_at=_LANES)
    heads, data = read_bytes(settings, tokens, entries, stream, size, heads)
    return data, _stream.check_end(settings, heads, lanes_at=_LANES)


def _context(settings: kl.Ref) -> kl.Value:
    return kl.full(i32 * lanes(), settings[_RAW_BITS] << fmt.TABLE_BITS)


@kl.kernel(guarded=False, zeroed=False)
def write_bytes(
    settings: Settings,
    lasts: Lasts,
    entries: Entries,
    data: kl.In[i8, "n"],
    words: kl.Out[i16, WORD_ROOM],
    heads: Heads,
) -> None:
    count, centre, context = settings[_LANES], kl.cast(i8, settings[_CENTRE]), _context(settings)
    for lane, write in _stream.encoding(Tables(lasts, entries), words, heads, count):
        for at in _stream.own_positions(lane, count, 0, settings[_COUNT], backwards=True):
            write(kl.cast(i32, data.load(at, lanes=lanes()) - centre), context)


@kl.kernel(guarded=False, zeroed=False)
def read_bytes(
    settings: Settings,
    tokens: kl.In[i8, 1 << fmt.PRECISION],
    entries: Entries,
    stream: kl.In[i16, "words"],
    size: kl.In[i8, "blocks"],
    heads: kl.InOut[i32, 3, fmt.MOST_LANES],
    data: kl.Out[i8, f"{fmt.BYTE_BLOCK}*blocks"],
) -> None:
    count, centre, context = settings[_LANES], kl.cast(i8, settings[_CENTRE]), _context(settings)
    for lane, read in _stream.decoding(OneTable(tokens, entries), stream, heads, count):
        for at in _stream.own_positions(lane, count, 0, settings[_COUNT]):
            data.store(at, value=kl.cast(i8, read(context)) + centre)
