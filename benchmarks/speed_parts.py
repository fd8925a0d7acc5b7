"""What speed.py measures. Each part gives the rows of one table.

Every time is from an ordinary NumPy array to a NumPy array, with the contestants taking turns.
"""

import itertools
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import machine
import numpy as np
from networks import NETWORKS, operations

import taria

MODELS = Path(__file__).parents[1] / "models"
Rows = Iterator[tuple[str, ...]]
_DISTANCES = 1 << 25  # In each search.


def networks(threads: int, rounds: int, arch: str) -> Rows:
    import twins

    peak = machine.fma_peak(arch)
    for name, make in NETWORKS.items():
        network, shape = make()
        x = _noise(shape)
        contestants = {
            "Taria": partial(taria.compile(network, x, arch=arch), x),
            "XLA": _xla(network, x),
            "PyTorch": twins.pytorch(network, x),
            "ONNX Runtime": twins.onnx_runtime(network, x, threads),
        }
        expected = contestants["XLA"]()
        for peer, run in contestants.items():
            np.testing.assert_allclose(run(), expected, 0, 2e-5 * abs(expected).max(), err_msg=peer)
        ours, *peers = _medians(contestants, rounds)
        share = operations(network, shape) / ours / peak
        yield name, *map(_ms, (ours, *peers)), f"**{min(peers) / ours:.2f}×**", f"{share:.0%}"
    yield "FMA peak", f"{peak / 1e9:.0f} GFLOP/s", *[""] * 5


def search(threads: int, rounds: int, arch: str) -> Rows:
    import faiss

    peak, bandwidth = machine.fma_peak(arch), machine.bandwidth(arch)
    for size, depth in itertools.product((256, 4096), (8, 16, 32, 64, 128)):
        x, book = _noise((_DISTANCES // size, depth)), _noise((size, depth))
        index, energy = faiss.IndexFlatL2(depth), np.square(book).sum(axis=1)
        index.add(book)
        module = taria.compile(lambda x, book=book: taria.nearest_codeword(x, book), x, arch=arch)
        contestants = {
            "Taria": partial(module, x),
            "faiss": lambda x=x, index=index: index.search(x, 1)[1][:, 0],
            "XLA": _xla(lambda x, book=book, e=energy: jnp.argmin(e - 2 * x @ book.T, axis=1), x),
        }
        own, *others = (np.square(x - book[run()]).sum(axis=1) for run in contestants.values())
        assert all(np.all(own <= other * (1 + 1e-6)) for other in others)
        ours, *peers = _medians(contestants, rounds)
        shares = 2 * _DISTANCES * depth / ours / peak, x.nbytes / ours / bandwidth
        times = map(_ms, (ours, *peers))
        yield (
            f"{size:,} × {depth}",
            *times,
            f"**{min(peers) / ours:.2f}×**",
            *map("{:.0%}".format, shares),
        )
    yield "Bandwidth", f"{bandwidth / 1e9:.0f} GB/s", *[""] * 5


def memory(threads: int, rounds: int, arch: str) -> Rows:
    for name in ("analysis", "synthesis"):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
            sizes = [fresh.apply(_growth, (name, arch, ours)) for ours in (True, False)]
        yield name, *(f"{size / 1e6:.0f} MB" for size in sizes)


def _growth(name: str, arch: str, is_taria: bool) -> int:
    """The peak of resident memory in a first call, over that before it. Weights are loaded."""
    import ctypes

    network, shape = NETWORKS[name]()
    x = _noise(shape)
    if is_taria:
        run = taria.compile(network, x, arch=arch)
        run._open()
    else:
        run = jax.jit(lambda x: network(x)).lower(x).compile()
    ctypes.CDLL(None).malloc_trim(0)  # Or memory that compiling left free would hide some.
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    np.asarray(run(x))
    return _status("VmHWM") - before


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def calls(threads: int, rounds: int, arch: str) -> Rows:
    import iree.runtime as rt

    x = _noise((16,))
    jitted = taria.jit(lambda x: -x, arch=arch)
    module = jitted.module(x)
    device, instance = module._open_device().hal, rt.VmInstance()
    loaded = rt.VmModule.copy_buffer(instance, bytes(module))
    context = rt.VmContext(instance, [rt.create_hal_module(instance, device), loaded])
    function, allocator = loaded.lookup_function("main"), device.allocator
    kind = int(rt.MemoryType.DEVICE_LOCAL), int(rt.BufferUsage.DEFAULT)
    element = rt.HalElementType.FLOAT_32

    def bare() -> np.ndarray:
        """The fewest calls of IREE's bindings that go from an array to an array."""
        arguments, results = rt.VmVariantList(1), rt.VmVariantList(1)
        arguments.push_ref(allocator.allocate_buffer_copy(*kind, device, x, element))
        context.invoke(function, arguments, results)
        return results.get_as_object(0, rt.HalBufferView).map().asarray(x.shape, x.dtype).copy()

    for name, call in (("module", module), ("jit", jitted)):
        ours, theirs = _medians({"Taria": partial(call, x), "IREE": bare}, 2000 * rounds, rest=0)
        yield name, *(f"{1e6 * seconds:.0f} µs" for seconds in (ours, theirs, ours - theirs))


def streams(threads: int, rounds: int, arch: str) -> Rows:
    """The host inflates each chunk, as a reader of a file would."""
    network, _ = NETWORKS["analysis"]()
    x = np.round(8 * _noise((1, 256, 256, 3)))
    module, stored = taria.compile(network, x, arch=arch), zlib.compress(x.tobytes())

    def chunks() -> Iterator[np.ndarray]:
        return (np.frombuffer(zlib.decompress(stored), x.dtype).reshape(x.shape) for _ in range(32))

    contestants = {
        "map": lambda: list(module.map(chunks())),
        "calls": lambda: list(map(module, chunks())),
    }
    overlapped, in_turn = _medians(contestants, rounds)
    yield "analysis, 256×256", _ms(overlapped), _ms(in_turn), f"{in_turn / overlapped:.2f}×"


def export(threads: int, rounds: int, arch: str) -> Rows:
    """Whole processes, each with an empty cache. Once each, since they are long."""
    real = {MODELS / "mimi.py", MODELS / "sd_vae.py"}  # real_models.py measures these.
    for model in sorted({*MODELS.glob("*.py"), *MODELS.glob("*.taria")} - real):
        times = []
        for target in ("cpu", "cuda", "rocm", "vulkan", "metal"):
            with tempfile.TemporaryDirectory() as directory:
                command = [sys.executable, "-m", "taria", "export", model, "--target", target]
                environment = os.environ | {"TARIA_CACHE_DIR": directory}
                start = time.perf_counter()
                subprocess.run(
                    command, cwd=directory, env=environment, check=True, capture_output=True
                )
                times.append(f"{time.perf_counter() - start:.0f} s")
        yield model.stem, *times


def _medians(
    contestants: Mapping[str, Callable[[], Any]], rounds: int, rest: float = 0.05
) -> list[float]:
    """The rest between turns lets one library's spinning threads go to sleep before the next's."""
    times = np.empty((1 + rounds, len(contestants)))
    for row, (column, run) in itertools.product(times, enumerate(contestants.values())):
        if rest:
            time.sleep(rest)
        start = time.perf_counter()
        run()
        row[column] = time.perf_counter() - start
    return np.median(times[1:], axis=0).tolist()


def _xla(function: Callable[[Any], Any], x: np.ndarray) -> Callable[[], np.ndarray]:
    compiled = jax.jit(lambda x: function(x))
    return lambda: np.asarray(compiled(x))


def _noise(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:.{int(seconds < 0.1)}f} ms"
