"""CUDA works in the calling thread's context, which IREE sets only as it opens a GPU."""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LIBRARY = "nvcuda.dll" if os.name == "nt" else "libcuda.so"  # As IREE names it.


class Context:
    """A GPU's context. Any thread may enter it, any number of times.

    A thread that had another one gets it back, since PyTorch or a second GPU may rely on it. One
    that had none keeps this one, as under NVIDIA's own runtime: a buffer is freed wherever its last
    reference goes, and that needs a context too.
    """

    _Handle = ctypes.c_void_p  # Destructors enter it at exit, when this module's names are gone.

    def __init__(self) -> None:
        self._driver = ctypes.CDLL(_LIBRARY)
        self._driver.cuCtxGetCurrent.argtypes = [ctypes.POINTER(self._Handle)]
        self._threads = threading.local()
        self._handle = self._Handle()

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Become the context of the device that is opened inside this."""
        before = self._current()
        yield
        self._handle = self._current()
        if before:
            self._driver.cuCtxSetCurrent(before)

    def __enter__(self) -> None:
        self._threads.__dict__.setdefault("outer", []).append(self._current())
        self._driver.cuCtxSetCurrent(self._handle)

    def __exit__(self, *_: object) -> None:
        if before := self._threads.outer.pop():
            self._driver.cuCtxSetCurrent(before)

    def wait_for_stream(self, stream: int) -> None:
        with self:
            self._driver.cuStreamSynchronize(self._Handle(stream))

    def wait_until_idle(self) -> None:
        with self:
            self._driver.cuCtxSynchronize()

    def _current(self) -> ctypes.c_void_p:
        self._driver.cuCtxGetCurrent(handle := self._Handle())
        return handle
