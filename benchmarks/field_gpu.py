"""The field codec on the CUDA stand-in: an H100's estimated time for a batch of chunks.

    python benchmarks/field_gpu.py [--preset fast] [--chunks 8] [--rel 1e-3] [--stand-in FOLDER]

The times are ESTIMATES, for kernels and launches. They leave out transfers, and the host's work.
Each result is checked against the CPU's. The stand-in takes some seconds for each chunk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from large_file import smooth_blocks
from numpy.typing import NDArray

from taria._codecs._field._engine import Engine, engine_for
from taria._codecs._field._grid import Grid
from taria._codecs._field._levels import MAX_STEP_BITS, Coding, write_levels
from taria.targets import get_target

STAND_IN = Path(__file__).parents[1] / "tools" / "cuda-on-cpu"
GRID = Grid((100, 100, 100), None)
CHUNK_BYTES = 4 * GRID.size


class Recorder(Engine):
    """The CPU's engine. It keeps the inputs of its last call, and the stream that came of them."""

    def __init__(self) -> None:
        super().__init__(engine_for(get_target("cpu"))._take)

    @contextmanager
    def call(self, function: str, *arrays: NDArray[Any]) -> Iterator[Any]:
        with super().call(function, *arrays) as results:
            self.inputs, self.stream = arrays, results[0].read(results[1].read()[0])
            yield results


def run(options: argparse.Namespace, counts: Path) -> None:
    """On the stand-in. Each direction's counts go to a file of its own."""
    field = np.concatenate(list(smooth_blocks((options.chunks * 100, 100, 100))))
    field += np.random.default_rng(0).normal(0, options.noise * np.ptp(field), field.size)
    scaled = field * ((1 << MAX_STEP_BITS) / (2 * options.rel * np.ptp(field)))
    recorder, inputs, streams, decoded = Recorder(), [], [], []
    for chunk in scaled.reshape(-1, *GRID.shape):
        GRID.view(levels := GRID.new_levels())[...] = np.floor(chunk)
        coding = Coding(recorder, options.preset, MAX_STEP_BITS, decode=True)
        decoded.append(write_levels(coding, GRID, levels - levels[0]).decoded)
        inputs.append(recorder.inputs)
        streams.append(recorder.stream)
    levels, masks, plans = map(np.stack, zip(*inputs, strict=True))
    padded = np.zeros((len(streams), 1 + max(map(len, streams))), np.int16)
    for row, stream in zip(padded, streams, strict=True):
        row[: len(stream)] = stream
    module = engine_for(get_target("cuda"))._take()
    for direction, data, expected in (("encode", levels, streams), ("decode", padded, decoded)):
        module._open().device.cuda.wait_until_idle()
        counts.unlink(missing_ok=True)
        with module[f"{direction}_chunks"]._results([data, masks, plans]) as results:
            counts.rename(counts.with_name(direction))
            if not all(
                map(np.array_equal, results[0].read_rows(list(map(len, expected))), expected)
            ):
                sys.exit(f"{direction} differs from the CPU's")
    bits = 16 * sum(map(len, streams)) / field.size
    print(f"`{options.preset}`, {options.chunks} chunks of 100³ float32, {bits:.2f} bits a value\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--rel", type=float, default=1e-3)
    parser.add_argument("--noise", type=float, default=3e-3, help="as a share of the range")
    parser.add_argument("--stand-in", type=Path, default=STAND_IN, help="its folder")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return run(options, Path(os.environ["CUDA_ON_CPU_COUNTS"]))
    with tempfile.TemporaryDirectory() as directory:
        settings = {"CUDA_ON_CPU_COUNTS": f"{directory}/counts", "CUDA_ON_CPU_RACES": "0"}
        command = [sys.executable, options.stand_in / "run", sys.executable, *sys.argv, "--inside"]
        subprocess.run(command, env=os.environ | settings, check=True)
        print("| Direction | Launches | ESTIMATE | Rate | Its kernels, ms |\n|---|---|---|---|---|")
        for direction in ("encode", "decode"):
            command = [options.stand_in / "report", "--json", f"{directory}/{direction}"]
            report = json.loads(subprocess.check_output([sys.executable, *command]))
            times = {name: each["estimated_seconds"] for name, each in report["kernels"].items()}
            seconds, slowest = sum(times.values()), sorted(times, key=times.__getitem__)[:-5:-1]
            parts = ", ".join(f"{name} {1e3 * times[name]:.1f}" for name in slowest)
            rate = f"{options.chunks * CHUNK_BYTES / seconds / 1e9:.1f} GB/s"
            launches = report["total"]["launches"]
            print(f"| {direction} | {launches} | {1e3 * seconds:.1f} ms | {rate} | {parts} |")


if __name__ == "__main__":
    main()
