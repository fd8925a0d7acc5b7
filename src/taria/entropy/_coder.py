"""The coder on its own: NumPy arrays to bytes, and back."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from taria._files import PathLike
from taria.dsl import Tensor, i32, u8
from taria.dsl._entry import trace_entry
from taria.dsl._rans import _format as fmt
from taria.dsl._rans._encode import rans_encode
from taria.dsl._rans._tables import Tables
from taria.entropy import _streams
from taria.entropy._distributions import GAUSSIAN, checked_scales
from taria.errors import ArgumentError, StreamError
from taria.pipeline._build import Build
from taria.runtime import Module
from taria.targets import Target
from taria.targets._catalog import in_process_target


class Coder:
    """Codes any number of symbols with given tables. It compiles once, at its first use.

    Args:
        tables: The distributions.
        target: Where it runs, with `arch`, as in `taria.compile`. The bytes do not depend on it.
    """

    def __init__(
        self, tables: Tables, target: str | PathLike | Target = "cpu", *, arch: str | None = None
    ) -> None:
        self.tables = _streams.checked_tables(tables)
        self._target = in_process_target(target, arch)

    def encode(self, symbols: ArrayLike, indexes: ArrayLike) -> bytes:
        """Code each symbol with the table that its index names. The two have one shape."""
        symbols, indexes = _streams.as_i32("symbols", symbols), _streams.as_i32("indexes", indexes)
        if symbols.shape != indexes.shape:
            raise ArgumentError(
                f"symbols and indexes must have one shape, not {symbols.shape} and {indexes.shape}"
            )
        if not _count(indexes):
            return b""
        with self._module["encode"]._results([symbols.ravel(), indexes.ravel()]) as (data, length):
            return data.read(self._checked(length.read(), indexes)).tobytes()

    def decode(self, data: bytes | bytearray | memoryview, indexes: ArrayLike) -> NDArray[np.int32]:
        """The symbols, in the shape of their indexes."""
        indexes = _streams.as_i32("indexes", indexes)
        try:
            stream = np.ascontiguousarray(memoryview(data)).view(u8).ravel()
        except TypeError:
            raise ArgumentError(f"data must be bytes, not a {type(data).__name__}") from None
        symbols, end = np.zeros(0, i32), 0
        if _count(indexes):
            padded = stream[: fmt.capacity(indexes.size)] if stream.size else np.zeros(1, u8)
            symbols, end = self._module["decode"](padded, indexes.ravel())
        if self._checked(end, indexes) != stream.size:
            raise StreamError(f"the stream ends at byte {end}, but there are {stream.size} bytes")
        return symbols.reshape(indexes.shape)

    def _checked(self, position: Any, indexes: NDArray[np.int32]) -> int:
        if position == fmt.BAD_INDEX:
            culprit = indexes.min() if indexes.min() < 0 else indexes.max()
            raise ArgumentError(
                f"a table index is {culprit}, but must be from 0 to {len(self.tables) - 1}"
            )
        return _streams.check(position)

    @cached_property
    def _module(self) -> Module:
        count, size = Tensor[i32, "count"], Tensor[u8, "size"]  # type: ignore[misc]

        def encode(symbols: Any, indexes: Any) -> Any:
            arrays = self.tables._for_encoding
            return rans_encode(symbols, indexes, *arrays, lane_bytes=_streams.LANE_BYTES, pad=False)

        def decode(data: Any, indexes: Any) -> Any:
            return _streams.decode(data, indexes, self.tables)

        entries = [
            trace_entry(encode, (count, count), "encode"),
            trace_entry(decode, (size, count), "decode"),
        ]
        return Build(entries, self._target).module()


class GaussianCoder(Coder):
    """A `Coder` with one table for each scale, of a Gaussian with mean zero."""

    def __init__(
        self, scales: ArrayLike, target: str | PathLike | Target = "cpu", *, arch: str | None = None
    ) -> None:
        self.scales = checked_scales(scales)
        super().__init__(GAUSSIAN.tables(self.scales), target, arch=arch)


def _count(indexes: NDArray[Any]) -> int:
    if indexes.size > fmt.MOST_SYMBOLS:
        raise ArgumentError(
            f"a stream holds at most {fmt.MOST_SYMBOLS:,} symbols, not {indexes.size:,}",
            hint="code them in pieces",
        )
    return indexes.size
