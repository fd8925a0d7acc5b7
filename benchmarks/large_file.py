"""Time `taria compress` and `decompress` on a large smooth field, and report their peak memory.

    python benchmarks/large_file.py [--gigabytes 5] [--shape N ...] [--fortran] [--directory DIR]

The directory needs room for twice the field. Each command is a process of its own, after a small
run that fills the compile cache. The result is checked against the bound.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

BLOCK = 1 << 19  # Small, because a child's peak memory is never below its parent's.


def smooth_blocks(shape: tuple[int, ...]) -> Iterator[NDArray[np.float32]]:
    """Waves that cross each other and bend, over a little noise, in C order."""
    rng, count = np.random.default_rng(0), math.prod(shape)
    frequencies = rng.uniform(0.01, 0.1, (3, len(shape)))
    for start in range(0, count, BLOCK):
        points = np.array(np.unravel_index(np.arange(start, min(start + BLOCK, count)), shape))
        turns = frequencies @ points / (2 * np.pi)
        a, b, c = ((turns - np.floor(turns)) * (2 * np.pi)).astype(np.float32)
        yield np.sin(a + 2 * np.sin(b)) + np.cos(c) / 2 + rng.random(len(a), np.float32) / 1000


def write_field(path: Path, shape: tuple[int, ...], fortran: bool) -> float:
    """Returns the range of its values."""
    low, high = math.inf, -math.inf
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": fortran, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for block in smooth_blocks(shape[::-1] if fortran else shape):
            file.write(block)
            low, high = min(low, float(block.min())), max(high, float(block.max()))
    return high - low


def read_blocks(file: IO[bytes]) -> Iterator[NDArray[np.float64]]:
    np.lib.format.read_magic(file)
    np.lib.format.read_array_header_1_0(file)
    while data := file.read(4 * BLOCK):
        yield np.frombuffer(data, "<f4").astype(np.float64)


def largest_error(original: Path, restored: Path) -> float:
    with original.open("rb") as first, restored.open("rb") as second:
        pairs = zip(read_blocks(first), read_blocks(second), strict=True)
        return float(np.max([np.abs(a - b).max() for a, b in pairs]))


def taria(*arguments: object) -> tuple[float, int]:
    """The seconds that a command takes, and its peak resident bytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "taria", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"taria {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=5, help="the size of a float32 cube")
    parser.add_argument("--shape", type=int, nargs="+", help="a shape, in place of the cube")
    parser.add_argument("--fortran", action="store_true")
    parser.add_argument("--rel", type=float, default=1e-3)
    parser.add_argument("--preset", default="best")
    parser.add_argument("--directory", default=".", help="where the temporary files go")
    options = parser.parse_args()
    shape = tuple(options.shape or [round((options.gigabytes * 1e9 / 4) ** (1 / 3))] * 3)

    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        original, trz, restored = (Path(directory, name) for name in ("a.npy", "a.trz", "b.npy"))
        settings = ("--rel", options.rel, "--preset", options.preset, "--force")
        for each in (tuple(min(size, 16) for size in shape), shape):
            bound = options.rel * write_field(original, each, options.fortran)
            runs = {
                "compress": taria("compress", original, "-o", trz, *settings),
                "decompress": taria("decompress", trz, "-o", restored, "--force"),
            }
        size, error = original.stat().st_size, largest_error(original, restored)
        print(f"float32{list(shape)}, {size / 1e9:.2f} GB, preset {options.preset}")
        print(f"ratio {size / trz.stat().st_size:.2f}, largest error {error:.6g} of {bound:.6g}\n")
    print("| Command | Seconds | MB/s | Peak memory, MB |\n|---|---|---|---|")
    for name, (seconds, peak) in runs.items():
        print(f"| `{name}` | {seconds:.1f} | {size / seconds / 1e6:.0f} | {peak / 1e6:.0f} |")
    if not error <= bound:
        sys.exit("the error exceeds the bound")


if __name__ == "__main__":
    main()
