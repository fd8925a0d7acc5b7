"""Writing a .trz in one pass over its payloads."""

from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

from zlib_ng.zlib_ng import crc32

from taria._container._header import INDEX_ROW, Entry, Header, pack


class Payload(NamedTuple):
    """A coded chunk. Whoever codes it takes its checksum, so that the writer only copies."""

    data: bytes
    checksum: int

    @classmethod
    def of(cls, data: bytes) -> "Payload":
        return cls(data, crc32(data))


class Writer:
    """It needs an empty, seekable file, because the header comes first and is known last."""

    def __init__(self, file: BinaryIO, entries: Sequence[Entry], metadata: dict[str, Any]) -> None:
        self._file, self._metadata, self._index = file, metadata, bytearray()
        blank_index = bytes(sum(entry.grid.count for entry in entries) * INDEX_ROW.size)
        self.size = file.write(pack(Header(entries, metadata, blank_index)))

    def add(self, payload: Payload) -> None:
        """The next chunk, in the order of the entries."""
        self.size += self._file.write(payload.data)
        self._index += INDEX_ROW.pack(len(payload.data), payload.checksum)

    def finish(self, entries: Sequence[Entry]) -> None:
        """These may differ from the first entries only in their bounds."""
        self._file.seek(0)
        self._file.write(pack(Header(entries, self._metadata, bytes(self._index))))
