"""The driver API through ctypes, and a frame for small kernels."""

import ctypes
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

WORDS = 16
FRAME = """
.version 8.0
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 pad[];
.visible .entry test(.param .u64 rows, .param .u64 memory) {{
  .reg .pred %p;
  .reg .b32 %r<16>, %t, %u, %s;
  .reg .b64 %row, %memory, %a;
  ld.param.u64 %row, [rows];
  ld.param.u64 %memory, [memory];
  mov.u32 %s, pad;
  mov.u32 %t, %ctaid.x;
  mov.u32 %u, %ntid.x;
  mul.lo.u32 %t, %t, %u;
  mov.u32 %u, %tid.x;
  add.u32 %t, %t, %u;
  mad.wide.u32 %row, %t, 64, %row;
  {loads}
  {body}
  {stores}
  ret;
}}
"""


class CudaError(Exception):
    pass


@cache
def driver() -> ctypes.CDLL:
    """The first thread to ask gets a current context."""
    library, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert library.cuInit(0) == library.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert library.cuCtxSetCurrent(context) == 0
    return library


def call(function: str, *arguments: object) -> None:
    if result := getattr(driver(), function)(*arguments):
        name = c_char_p()
        driver().cuGetErrorName(result, byref(name))
        raise CudaError(name.value.decode())


def upload(array: np.ndarray) -> c_uint64:
    address, size = c_uint64(), c_size_t(array.nbytes)
    call("cuMemAlloc", byref(address), size)
    call("cuMemcpyAsync", address, c_void_p(array.ctypes.data), size, None)
    return address


def download(address: c_uint64, array: np.ndarray) -> None:
    call("cuMemcpyAsync", c_void_p(array.ctypes.data), address, c_size_t(array.nbytes), None)


def load(body: str) -> c_void_p:
    """A kernel in which %r0 to %r15 are a thread's own row of words, and %t is its number in
    the grid. %s is the address of shared memory, and %memory that of a global array."""
    fours = [(16 * n, ", ".join(f"%r{4 * n + i}" for i in range(4))) for n in range(WORDS // 4)]
    loads = "\n  ".join(f"ld.global.v4.b32 {{{four}}}, [%row+{at}];" for at, four in fours)
    stores = "\n  ".join(f"st.global.v4.b32 [%row+{at}], {{{four}}};" for at, four in fours)
    ptx = FRAME.format(loads=loads, body=body, stores=stores)
    module, kernel = c_void_p(), c_void_p()
    call("cuModuleLoadData", byref(module), ptx.encode())
    call("cuModuleGetFunction", byref(kernel), module, b"test")
    return kernel


def launch(kernel: c_void_p, grid: tuple, block: tuple, shared: int, *addresses: c_uint64) -> None:
    arguments = (c_void_p * len(addresses))(*map(ctypes.addressof, addresses))
    call("cuLaunchKernel", kernel, *grid, *block, shared, None, arguments, None)
    call("cuCtxSynchronize")


def run(
    body: str, rows: np.ndarray, memory: np.ndarray | None = None, blocks: int = 1, shared: int = 0
) -> np.ndarray:
    """Launch a thread for each row, and return the rows afterwards. `memory` changes in place."""
    arrays = [rows.copy(), np.zeros(1, "u4") if memory is None else memory]
    addresses = [upload(array) for array in arrays]
    launch(load(body), (blocks, 1, 1), (len(rows) // blocks, 1, 1), shared, *addresses)
    for address, array in zip(addresses, arrays, strict=False):
        download(address, array)
    return arrays[0]


def random_rows(threads: int) -> np.ndarray:
    return np.random.default_rng(threads).integers(0, 1 << 32, (threads, WORDS), dtype="u4")


@contextmanager
def refused(error: str, explanation: str) -> Iterator[None]:
    """The block must end with this error, which the driver must explain with these words."""
    start = Path("stderr").stat().st_size
    try:
        yield
    except CudaError as raised:
        assert str(raised) == f"CUDA_ERROR_{error}", f"{raised} in place of {error}"
        assert explanation in Path("stderr").read_text()[start:], f"no mention of {explanation!r}"
    else:
        raise AssertionError(f"no {error}")


def report() -> dict:
    """The figures of this check so far."""
    command = [sys.executable, Path(__file__).parent.parent / "report", "--json", "counts"]
    return json.loads(subprocess.check_output(command))
