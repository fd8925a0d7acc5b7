"""Opening IREE devices, and moving arrays to and from them."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import iree.runtime as rt
import numpy as np
from iree.runtime.dtypes import map_dtype_to_hal_element_type
from numpy.typing import NDArray

from taria.errors import DeviceError
from taria.runtime._spinners import demoting_spinners

CPU_DRIVERS = ("local-task", "local-sync")
_INSTALL_HINTS = {
    "cuda": "it needs an NVIDIA GPU and its driver",
    "hip": "it needs an AMD GPU and the ROCm runtime",
    "vulkan": "it needs a Vulkan driver; mesa-vulkan-drivers has one that runs without a GPU",
    "metal": "it needs macOS",
}
_STATUSES = (RuntimeError, ValueError, LookupError)  # What IREE's bindings raise.
_MAPPABLE = int(rt.MemoryType.HOST_VISIBLE), int(rt.BufferUsage.MAPPING_SCOPED)

# Devices stay open for the life of the process: a buffer that outlives its device segfaults.
_devices: dict[str, rt.HalDevice] = {}
_lock = threading.Lock()


def open_device(uri: str) -> rt.HalDevice:
    """Open a driver's default device ("vulkan") or a given one ("cuda://1")."""
    with _lock:
        if uri not in _devices:
            # Reused buffers spare a CPU its page faults. Vulkan cannot allocate through the cache.
            allocators = ["caching"] if driver_of(uri) in CPU_DRIVERS else None
            with reporting(f"cannot open device {uri!r}", _INSTALL_HINTS.get(driver_of(uri))):
                driver = _driver(uri)
                is_software = "llvmpipe" in str(driver.query_available_devices())
                with demoting_spinners() if is_software else nullcontext():
                    _devices[uri] = driver.create_device_by_uri(uri, allocators=allocators)
        return _devices[uri]


def forget_devices() -> None:
    """Only for the end of the process."""
    _devices.clear()


def driver_of(uri: str) -> str:
    return uri.partition(":")[0]


@contextmanager
def reporting(failure: str, hint: str | None = None) -> Iterator[None]:
    """Report an IREE status by its cause, without the C source location in front of it."""
    try:
        yield
    except _STATUSES as error:
        cause = re.sub(r"^.*?\b[A-Z_]{5,}; ", "", str(error).partition("\n")[0])
        raise DeviceError(f"{failure}: {cause.rstrip(':; ')}", hint=hint) from error


def default_device(driver: str) -> str:
    """On one thread, run in the caller's: there is no hand-over, and scratch memory is reused."""
    return "local-sync" if driver == "local-task" and _thread_cap() == 1 else driver


def _driver(uri: str) -> rt.HalDriver:
    if driver_of(uri) == "local-task" and (count := _thread_cap()):
        # IREE reads this flag once, when the driver is created.
        rt.flags.parse_flags(f"--task_topology_group_count={count}")
    return rt.get_driver(driver_of(uri))


def _thread_cap() -> int | None:
    threads = os.environ.get("TARIA_THREADS")
    if not threads:
        return None
    if not threads.isdecimal() or int(threads) < 1:
        raise DeviceError(f"TARIA_THREADS must be a positive whole number, not {threads!r}")
    return min(int(threads), os.cpu_count() or 1)


def to_device(device: rt.HalDevice, array: NDArray[Any]) -> rt.HalBufferView:
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    buffer = device.allocator.allocate_buffer_copy(
        rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT, device, raw
    )
    return rt.HalBufferView(buffer, array.shape, map_dtype_to_hal_element_type(array.dtype))


@dataclass(frozen=True)
class Result:
    """A result that is still on its device."""

    device: rt.HalDevice
    view: rt.HalBufferView
    dtype: np.dtype[Any]

    def read(self, count: int | None = None) -> NDArray[Any]:
        """Copy it into memory that NumPy owns: all of it, or its first `count` elements."""
        return self.borrow(count).copy()

    def borrow(self, count: int | None = None) -> NDArray[Any]:
        """`read` without the copy. The array must not outlive the call that gave this result."""
        shape = self.view.shape if count is None else [count]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        buffer = self.view.get_buffer()
        if not (buffer.memory_type() & _MAPPABLE[0] and buffer.allowed_usage() & _MAPPABLE[1]):
            buffer = _stage(self.device, buffer)
        raw = buffer.map().asarray([self.view.byte_length], np.dtype(np.uint8))
        return raw.view(self.dtype)[:count].reshape(shape)


def _stage(device: rt.HalDevice, buffer: rt.HalBuffer) -> rt.HalBuffer:
    """IREE's own DeviceArray.to_host() raises on Vulkan."""
    staging = device.allocator.allocate_buffer(
        int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE),
        int(rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED),
        buffer.byte_length(),
    )
    copied = device.create_semaphore(0)
    device.queue_copy(buffer, staging, [(copied, 0)], [(copied, 1)])
    copied.wait(1)
    return staging
