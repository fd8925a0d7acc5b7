"""Writing a .trz, a slab of the input at a time."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from taria.codecs._bounds import Request
from taria.codecs._choice import HASH_BYTES, Choice
from taria.codecs._dtypes import DType, is_float, is_number, spell
from taria.codecs._grid import Box, Grid, Shape, crop, within
from taria.codecs._header import INDEX_ROW, Entry, Header, label, pack
from taria.codecs._models import ArrayCodec
from taria.codecs._parallel import in_order
from taria.errors import ArgumentError

ReadBox = Callable[[Box], NDArray[Any]]


@dataclass(frozen=True)
class Source:
    """An array to compress. It is opened once, when its turn comes."""

    name: str | None
    shape: Shape
    dtype: DType
    open: Callable[[], AbstractContextManager[ReadBox]]
    fortran: bool = False
    is_exact: bool = False  # Whatever the request.

    @classmethod
    def ready(
        cls, name: str | None, shape: Shape, dtype: DType, read: ReadBox, fortran: bool = False
    ) -> "Source":
        """One that needs no opening."""
        return cls(name, shape, dtype, lambda: nullcontext(read), fortran)


class Report(NamedTuple):
    entries: list[Entry]
    size: int
    largest_error: float


class _Coded(NamedTuple):
    payload: bytes
    index_row: bytes
    raw_bytes: int
    error: float


def write_trz(
    file: BinaryIO,
    sources: Sequence[Source],
    request: Request,
    choice: Choice,
    *,
    metadata: dict[str, Any] | None = None,
    measure: bool = False,
    advance: Callable[[int], None] = lambda raw_bytes: None,
) -> Report:
    """Write into an empty, seekable file. The largest error is 0 unless `measure` is set."""
    if choice.is_learned and request != Request():
        raise ArgumentError(
            "a learned model takes no bound, preset, fill value or exact zeros",
            hint="its training sets its quality; the model `field` keeps a bound",
        )
    lossy = _which_are_lossy(sources, choice)
    codecs = [choice.for_writing(is_lossy=each) for each in lossy]
    entries = _plan(sources, request, codecs)
    count = sum(entry.grid.count for entry in entries)
    chunk_bytes = max((entry.chunk_bytes for entry in entries), default=0)

    def encode(codec: ArrayCodec, entry: Entry, chunk: NDArray[Any]) -> _Coded:
        payload, error = codec.encode(entry, chunk, request, measure=measure)
        row = INDEX_ROW.pack(len(payload), crc32(payload))
        return _Coded(payload, row, chunk.nbytes, error or 0.0)

    def jobs() -> Generator[Callable[[], _Coded], None, None]:
        for position, source in enumerate(sources):
            entry = entries[position]
            slabs = partial(entry.grid.slabs, entry.dtype.itemsize)
            with source.open() as read:
                if lossy[position] and not choice.is_learned:
                    blocks = (read(box) for box, _ in slabs())
                    entry = replace(entry, bound=request.bound(blocks, entry.fill_value))
                    entries[position] = entry
                for box, numbers in slabs():
                    slab = read(box)
                    for number in numbers:
                        chunk = crop(slab, within(entry.grid.box(number), box))
                        yield partial(encode, codecs[position], entry, chunk)

    size = file.write(pack(Header(entries, metadata or {}, bytes(count * INDEX_ROW.size))))
    index, largest_error = bytearray(), 0.0
    with closing(jobs()) as queue, closing(in_order(queue, count, chunk_bytes)) as results:
        for coded in results:
            size += file.write(coded.payload)
            index += coded.index_row
            largest_error = max(largest_error, coded.error)
            advance(coded.raw_bytes)
    file.seek(0)
    file.write(pack(Header(entries, metadata or {}, bytes(index))))
    return Report(entries, size, largest_error)


def _which_are_lossy(sources: Sequence[Source], choice: Choice) -> list[bool]:
    """Integers beside floats are indexes, counts or labels, which an error would break."""
    if choice.is_learned and len(sources) == 1:
        return [True]  # So that it is refused, if the model cannot take it.
    is_lossy = is_float if any(is_float(source.dtype) for source in sources) else is_number
    return [is_lossy(source.dtype) and not source.is_exact for source in sources]


def _plan(sources: Sequence[Source], request: Request, codecs: list[ArrayCodec]) -> list[Entry]:
    """The entries, all but their bounds. Whatever is refused is refused here, before any work."""
    for source in sources:
        _check_storable(source)
    fill_values = request.fill_values([source.dtype for source in sources])
    return [
        codec.plan(
            Entry(
                name=source.name,
                dtype=source.dtype,
                grid=Grid(source.shape, (0,) * len(source.shape), source.fortran),
                codec=codec.name,
                model=codec.digest[:HASH_BYTES],
                fill_value=fill_value,
                keep_zeros=bool(request.keep_zeros),
            )
        )
        for source, fill_value, codec in zip(sources, fill_values, codecs, strict=True)
    ]


def _check_storable(source: Source) -> None:
    if spell(source.dtype) is None:
        raise ArgumentError(
            f"{label(source.name)} has the dtype {source.dtype}, which a .trz cannot hold",
            hint="convert it to numbers, or to strings or records of a fixed size up to 1 MiB",
        )
    try:
        (source.name or "").encode()
    except UnicodeEncodeError:
        raise ArgumentError(f"the name {source.name!r} is not valid Unicode") from None
