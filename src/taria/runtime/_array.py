"""Arrays that lie on a device, and arrays that a CPU module can read where they lie."""

import math
from collections.abc import Sequence
from typing import Any

import iree.runtime as rt
import numpy as np
from numpy.typing import DTypeLike, NDArray

from taria.errors import DeviceError
from taria.runtime import _fork
from taria.runtime._device import ALIGNMENT, Device, Result, reporting
from taria.runtime._dlpack import CPU, CudaTensor, ForeignArray
from taria.runtime._types import TensorType


def empty(shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """As `np.empty`, but aligned, so that a call on a CPU need not copy it."""
    sizes = tuple(map(int, np.atleast_1d(shape)))
    length = math.prod(sizes) * np.dtype(dtype).itemsize
    raw = np.empty(length + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + length].view(dtype).reshape(sizes)


class DeviceArray(_fork.Owner):
    """A result of `Function.submit`, which its device may still be computing. It never changes.

    Any function on the same device takes it as an argument, without waiting for it or copying it.
    `np.asarray` and DLPack wait, and on a CPU share its memory, read-only. From a GPU they copy it
    to the host; `dlpack` keeps it on its device.
    """

    def __init__(
        self, result: Result, done: rt.HalFence, function: str, lender: ForeignArray | None = None
    ) -> None:
        super().__init__()
        self._result, self._done, self._function = result, done, function
        self._lender = lender
        self.shape: tuple[int, ...] = tuple(result.view.shape)
        self.dtype = result.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> str:
        return self._result.device.uri

    def is_ready(self) -> bool:
        return self._wait(timeout=0)

    def wait(self) -> "DeviceArray":
        self._wait()
        return self

    def numpy(self) -> NDArray[Any]:
        """A copy of your own."""
        return self._read()

    def dlpack(self) -> Any:
        """Wait for it, and give it to `torch.from_dlpack` or the like, on the device where it is.

        Raises:
            DeviceError: If it is on neither a CPU nor a CUDA device.
        """
        device = self.wait()._result.device
        if device.is_host:
            return self
        if device.ordinal is None:
            raise DeviceError(
                f"an array on {self.device} cannot go to another library on that device",
                hint="copy it with .numpy()",
            )
        return CudaTensor(self._result, self)

    def _read(self, count: int | None = None) -> NDArray[Any]:
        self._wait()
        with reporting(f"cannot read a result from {self.device}"):
            return self._result.read(count)

    def _read_rows(self, counts: Sequence[int]) -> list[NDArray[Any]]:
        self._wait()
        with reporting(f"cannot read a result from {self.device}"):
            return self._result.read_rows(counts)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._result.device.is_host:
            self._wait()
            shared = self._result.share(writable=False)
            return np.array(shared, dtype, copy=copy)
        if copy is False:
            raise ValueError(f"an array on {self.device} cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        # Only the versioned protocol can say "read-only", so an older consumer gets a copy.
        is_versioned = (options.get("max_version") or (0,))[0] >= 1
        return (np.asarray(self) if is_versioned else self.numpy()).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0

    def __repr__(self) -> str:
        return f"<taria.DeviceArray {TensorType.of(self)} on {self.device}>"

    def __del__(self) -> None:
        with self._result.device.context:
            del self._result

    def _is_on(self, device: Device) -> bool:
        return self._result.device is device

    def _wait(self, timeout: int | None = None) -> bool:
        if self.is_inherited:
            raise DeviceError(
                "this array stayed on its device when the process forked",
                hint="call .numpy() before the fork",
            )
        with reporting(f"{self._function} failed on {self.device}"):
            return self._done.wait(timeout)


def resident(array: NDArray[Any], device: Device) -> DeviceArray:
    """A copy of an array, on a device."""
    with device.context:
        view = device.copy(array)
    return DeviceArray(Result(view, array.dtype, device), rt.HalFence(0), "an upload")
