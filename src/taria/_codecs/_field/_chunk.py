"""One chunk of numbers to bytes, and back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from taria._codecs._field._decode import decode
from taria._codecs._field._encode import encode
from taria._codecs._field._engine import Engine, engine_for
from taria._codecs._field._layout import Layout, Mode
from taria._container import Cursor, Settings, UnknownFeatureError
from taria._files import PathLike
from taria.errors import StreamError
from taria.runtime import Module
from taria.targets import Target
from taria.targets._catalog import in_process_target


class FieldCodec:
    """It compiles on first use. Threads may share it, and each call takes one core.

    A chunk is C-contiguous and in native byte order, with 1 to `MOST_VALUES` values.
    """

    def __init__(self, target: str | PathLike | Target | Module = "cpu") -> None:
        """Give a target for the shipped weights, or a module that was exported with any."""
        if isinstance(target, Module):
            self._engine = Engine(lambda: target)
        else:
            self._engine = engine_for(in_process_target(target, None))

    def encode(
        self, chunk: NDArray[Any], settings: Settings, *, measure: bool = False
    ) -> tuple[bytes, float | None]:
        """The chunk's bytes, at most one more than its own, and if asked its largest error."""
        arranged = Layout.of(chunk.shape).arrange(chunk)
        try:
            with np.errstate(all="ignore"):  # Skipped values go through the arithmetic too.
                data, error = encode(self._engine, arranged, settings, measure=measure)
        except OverflowError:
            data = None
        if data is None or len(data) > chunk.nbytes:
            data, error = bytes([Mode.RAW]) + chunk.tobytes(), 0.0
        return data, error if measure else None

    def decode(self, data: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        layout, cursor = Layout.of(shape), Cursor(memoryview(data))  # type: ignore[arg-type]
        try:
            if (number := cursor.take(1)[0]) > max(Mode):
                raise UnknownFeatureError(f"mode {number} of the field codec")
            if (mode := Mode(number)) == Mode.RAW:
                return np.frombuffer(data, dtype, offset=1).reshape(shape).copy()
            with np.errstate(all="ignore"):
                chunk = decode(self._engine, cursor, mode, layout.shape, dtype)
            if cursor.position != len(data):
                raise ValueError("bytes are left over")
        except ValueError as error:
            raise StreamError(str(error)) from None
        return layout.restore(chunk).reshape(shape)
