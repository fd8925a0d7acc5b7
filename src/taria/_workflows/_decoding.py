"""Decoding the chunks of an archive in order, on several threads."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from numpy.typing import NDArray

from taria._codecs import Choice
from taria._container import Archive, ChunkCodec
from taria._workflows._threads import in_order


def decode(
    archive: Archive,
    codecs: Mapping[int, ChunkCodec],
    chunks: Iterable[tuple[int, int]],
    count: int,
    choice: Choice,
) -> closing[Generator[NDArray[Any], None, None]]:
    """Each of `count` chunks, given as its array's position and its number in that array."""
    chunk_bytes = max((archive.entries[position].chunk_bytes for position in codecs), default=0)
    jobs = (partial(archive.decode, codecs[chunk[0]], *chunk) for chunk in chunks)
    return closing(in_order(jobs, count, chunk_bytes, on_gpu=choice.uses_gpu_here))


@contextmanager
def decode_all(
    archive: Archive, choice: Choice, count: int | None = None
) -> Iterator[Iterator[NDArray[Any]]]:
    """Every chunk of the first `count` arrays. One pool serves all, as they may be small."""
    archive.check_complete()
    entries = archive.entries[:count]
    codecs = {n: choice.for_reading(entry, archive.name) for n, entry in enumerate(entries)}
    counts = [entry.grid.count for entry in entries]
    chunks = ((n, number) for n, own in enumerate(counts) for number in range(own))
    with decode(archive, codecs, chunks, sum(counts), choice) as decoded:
        yield decoded
