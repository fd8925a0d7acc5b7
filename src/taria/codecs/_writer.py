"""Writing a .trz, a slab of the input at a time."""

import zlib
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from numpy.typing import NDArray

from taria.codecs import _field
from taria.codecs._bounds import Request
from taria.codecs._chunks import model_id, to_words
from taria.codecs._dtypes import DType, is_float, is_number, spell, words_per_value
from taria.codecs._grid import Box, Grid, Shape, crop, within
from taria.codecs._header import INDEX_ROW, Entry, Header, label, pack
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
    codec: _field.FieldCodec,
    *,
    metadata: dict[str, Any] | None = None,
    measure: bool = False,
    advance: Callable[[int], None] = lambda raw_bytes: None,
) -> Report:
    """Write into an empty, seekable file. The largest error is 0 unless `measure` is set."""
    entries = _plan(sources, request)
    count = sum(entry.grid.count for entry in entries)
    chunk_bytes = max((entry.chunk_bytes for entry in entries), default=0)
    # Integers beside floats are indexes, counts or labels, which an error would break.
    is_lossy = is_float if any(is_float(entry.dtype) for entry in entries) else is_number

    def encode(chunk: NDArray[Any], settings: _field.Settings) -> _Coded:
        payload, error = codec.encode(to_words(chunk), settings, measure=measure)
        row = INDEX_ROW.pack(len(payload), zlib.crc32(payload))
        return _Coded(payload, row, chunk.nbytes, error or 0.0)

    def jobs() -> Generator[Callable[[], _Coded], None, None]:
        for position, source in enumerate(sources):
            entry = entries[position]
            slabs = partial(entry.grid.slabs, entry.dtype.itemsize)
            with source.open() as read:
                if is_lossy(entry.dtype):
                    blocks = (read(box) for box, _ in slabs())
                    entry = replace(entry, bound=request.bound(blocks, entry.fill_value))
                    entries[position] = entry
                settings = _settings(entry, request.preset)
                for box, numbers in slabs():
                    slab = read(box)
                    for number in numbers:
                        chunk = crop(slab, within(entry.grid.box(number), box))
                        yield partial(encode, chunk, settings)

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


def _plan(sources: Sequence[Source], request: Request) -> list[Entry]:
    """The entries, all but their bounds. Whatever is refused is refused here, before any work."""
    for source in sources:
        _check_storable(source)
    fill_values = request.fill_values([source.dtype for source in sources])
    return [
        Entry(
            name=source.name,
            dtype=source.dtype,
            grid=Grid.plan(
                source.shape,
                max(1, _field.CHUNK_VALUES // words_per_value(source.dtype)),
                fortran=source.fortran,
            ),
            codec=_field.NAME,
            model=model_id(),
            fill_value=fill_value,
            keep_zeros=bool(request.keep_zeros),
        )
        for source, fill_value in zip(sources, fill_values, strict=True)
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


def _settings(entry: Entry, preset: str) -> _field.Settings:
    return _field.Settings(
        bound=entry.bound, preset=preset, fill_value=entry.fill_value, keep_zeros=entry.keep_zeros
    )
