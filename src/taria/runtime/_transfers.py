"""Copies between the host and a GPU. They pass through pinned memory, which a GPU reads itself."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import iree.runtime as rt
import numpy as np
from numpy.typing import NDArray

from taria.runtime import _fork

ON_DEVICE = int(rt.MemoryType.DEVICE_LOCAL), int(rt.BufferUsage.DEFAULT)
_PINNED = int(rt.MemoryType.HOST_LOCAL) | int(rt.MemoryType.DEVICE_VISIBLE)
_STAGING = int(rt.BufferUsage.TRANSFER) | int(rt.BufferUsage.MAPPING_SCOPED)
_MAX_SPARE = 16  # Pinned buffers that wait for their next use.
_GRAIN = 64


class Span(NamedTuple):
    """Bytes of a GPU's buffer."""

    buffer: rt.HalBuffer
    length: int
    start: int = 0


def mapped(buffer: rt.HalBuffer, length: int) -> NDArray[np.uint8]:
    return buffer.map().asarray([length], np.dtype(np.uint8))


def size_class(length: int) -> int:
    """One of four sizes in each octave, so that varying lengths reuse a few buffers."""
    grain = max(1 << length.bit_length() >> 3, _GRAIN)
    return max(-(-length // grain), 1) * grain


class Transfers:
    """Each transfer is one submission, however many arrays it has. None waits for the device."""

    def __init__(
        self, hal: rt.HalDevice, submitting: AbstractContextManager[Any], driver: str
    ) -> None:
        self._hal, self._submitting, self._is_pooled = hal, submitting, driver == "cuda"
        # Unless it is cached, pinned memory is write-combined, and very slow for a CPU to read.
        # Vulkan prefers cached memory unasked, and some of its devices have none.
        self._pinned_type = _PINNED | (0 if driver == "vulkan" else int(rt.MemoryType.HOST_CACHED))
        self._spare: list[rt.HalBuffer] = []
        self._lock = _fork.Lock()

    def upload(self, arrays: Sequence[NDArray[Any]]) -> tuple[list[rt.HalBuffer], "Transfer"]:
        """The arrays are read at once. Their buffers are ready when the transfer is done."""
        spans = [Span(self._allocate(max(a.nbytes, _GRAIN)), a.nbytes) for a in arrays]
        transfer = self._staged(spans)
        for array, raw in zip(arrays, transfer.pieces(), strict=True):
            raw.view(array.dtype).reshape(array.shape)[...] = array
        self._start(transfer, rt.HalFence(0), to_device=True)
        return [span.buffer for span in spans], transfer

    def download(self, spans: Sequence[Span], after: rt.HalFence) -> "Transfer":
        """IREE's own DeviceArray.to_host() raises on Vulkan."""
        self._start(transfer := self._staged(spans), after, to_device=False)
        return transfer

    def _allocate(self, length: int) -> rt.HalBuffer:
        """From CUDA's pool. On Vulkan, IREE's queued allocations race with other work."""
        if self._is_pooled:
            return self._hal.queue_alloca(length, rt.HalFence(0), rt.HalFence(0))
        return self._hal.allocator.allocate_buffer(*ON_DEVICE, length)

    def _staged(self, spans: Sequence[Span]) -> "Transfer":
        *starts, total = accumulate((-(-s.length // _GRAIN) * _GRAIN for s in spans), initial=0)
        done = rt.HalFence.create_at(self._hal.create_semaphore(0), 1)
        return Transfer(self, spans, starts, self._pinned(size_class(total)), done)

    def _start(self, transfer: "Transfer", after: rt.HalFence, *, to_device: bool) -> None:
        """`queue_copy` takes only whole buffers. On Vulkan it also takes another queue than
        kernels do, and two queues' threads can signal out of order, which loses the device.
        """
        commands = rt.HalCommandBuffer(self._hal)
        for span, start in zip(transfer.spans, transfer.starts, strict=True):
            ends = [(transfer.pinned, start), (span.buffer, span.start)]
            (source, at), (target, to) = ends if to_device else reversed(ends)
            if span.length:
                commands.copy(source, target, at, to, length=span.length)
        commands.end()
        with self._submitting:
            self._hal.queue_execute(commands, after, transfer.done)

    def _pinned(self, length: int) -> rt.HalBuffer:
        with self._lock:
            for n, buffer in enumerate(self._spare):
                if buffer.byte_length() == length:
                    return self._spare.pop(n)
        return self._hal.allocator.allocate_buffer(self._pinned_type, _STAGING, length)

    def recycle(self, pinned: rt.HalBuffer) -> None:
        with self._lock:
            self._spare = [*self._spare, pinned][-_MAX_SPARE:]


@dataclass(frozen=True)
class Transfer:
    """Call `finish` or `arrays` once, to give its pinned memory back."""

    transfers: Transfers
    spans: Sequence[Span]
    starts: Sequence[int]
    pinned: rt.HalBuffer
    done: rt.HalFence

    def pieces(self) -> list[NDArray[np.uint8]]:
        raw = mapped(self.pinned, self.pinned.byte_length())
        return [
            raw[at : at + span.length] for span, at in zip(self.spans, self.starts, strict=True)
        ]

    def finish(self) -> None:
        self.done.wait()
        self.transfers.recycle(self.pinned)

    def arrays(self) -> list[NDArray[np.uint8]]:
        """Wait for a download, and copy each span's bytes into memory that NumPy owns."""
        self.done.wait()
        arrays = [piece.copy() for piece in self.pieces()]
        self.transfers.recycle(self.pinned)
        return arrays
