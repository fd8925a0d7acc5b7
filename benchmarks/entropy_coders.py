"""Time Taria's entropy coder beside constriction and CompressAI, and weigh its streams.

    python benchmarks/entropy_coders.py [--symbols 1048576] [--rounds 9]

Each thread count runs in a process of its own, pinned to that many cores. Contestants take turns,
and every time is from NumPy array to bytes, or back. docs/benchmarks.md says how to install them.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest.mock import MagicMock

import numpy as np
from scipy.special import ndtr

SCALES = np.geomspace(0.11, 256, 64)
# About 12 KB at 0.3 bits a symbol: as many symbols as an image has, on the narrowest tables.
SMALL_SYMBOLS, SMALL_TABLES = 320_000, 12


class Contestant(NamedTuple):
    encode: Callable[[], bytes]
    decode: Callable[[bytes], Any]


def gaussian_symbols(count: int, tables: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    indexes = rng.integers(0, tables, count).astype(np.int32)
    return np.round(rng.standard_normal(count) * SCALES[indexes]).astype(np.int32), indexes


def ideal_bytes(symbols: Any, indexes: Any) -> float:
    upper, lower = (ndtr((half - np.abs(symbols)) / SCALES[indexes]) for half in (0.5, -0.5))
    return -np.log2(upper - lower).sum() / 8


def taria_coder(symbols: Any, indexes: Any) -> Contestant:
    from taria.entropy import GaussianCoder

    coder = GaussianCoder(SCALES)
    return Contestant(
        lambda: coder.encode(symbols, indexes), lambda data: coder.decode(data, indexes)
    )


def constriction_coder(symbols: Any, indexes: Any, *, presorted: bool) -> Contestant:
    """Its fastest way: one call for each table, with the symbols sorted by table."""
    from constriction import stream

    reaches = np.ceil(6 * SCALES).astype(np.int32) + 1
    masses = (
        np.diff(ndtr((np.arange(-n, n + 2) - 0.5) / s))
        for n, s in zip(reaches, SCALES, strict=True)
    )
    models = [stream.model.Categorical(each, perfect=False) for each in masses]

    def arrange() -> tuple[Any, Any]:
        order = np.argsort(indexes.astype(np.uint8), kind="stable")  # A radix sort.
        return order, np.bincount(indexes, minlength=len(SCALES))

    def sorted_runs() -> list[Any]:
        order, counts = arrange()
        return [
            run + n
            for run, n in zip(np.split(symbols[order], counts.cumsum()[:-1]), reaches, strict=True)
        ]

    known_runs, known_arrangement = sorted_runs(), arrange()

    def encode() -> bytes:
        coder = stream.stack.AnsCoder()
        for run, model in zip(
            (known_runs if presorted else sorted_runs())[::-1], models[::-1], strict=True
        ):
            coder.encode_reverse(run, model)
        return coder.get_compressed().tobytes()

    def decode(data: bytes) -> Any:
        coder = stream.stack.AnsCoder(np.frombuffer(data, np.uint32))
        order, counts = known_arrangement if presorted else arrange()
        runs = [
            coder.decode(m, count) - n for m, count, n in zip(models, counts, reaches, strict=True)
        ]
        if presorted:
            return runs
        decoded = np.empty_like(symbols)
        decoded[order] = np.concatenate(runs)
        return decoded

    return Contestant(encode, decode)


def compressai_coder(symbols: Any, indexes: Any) -> Contestant:
    """Its coder alone, with the tables already in the lists that it takes."""
    for unused in ("torchvision", "torchvision.transforms"):  # It imports them for its datasets.
        sys.modules.setdefault(unused, MagicMock())
    from compressai import ans
    from compressai.entropy_models import GaussianConditional

    model = GaussianConditional(None)
    model.update_scale_table(SCALES.tolist())
    tables = [each.tolist() for each in (model.quantized_cdf, model.cdf_length, model.offset)]
    return Contestant(
        lambda: ans.RansEncoder().encode_with_indexes(symbols.tolist(), indexes.tolist(), *tables),
        lambda data: np.array(
            ans.RansDecoder().decode_with_indexes(data, indexes.tolist(), *tables)
        ),
    )


def race(count: int, rounds: int) -> dict[str, list[float]]:
    """Each one's Msym/s encoding and decoding, and its size over the ideal on two inputs."""

    def line_up(symbols: Any, indexes: Any) -> dict[str, Contestant]:
        return {
            "Taria": taria_coder(symbols, indexes),
            "constriction, sorting untimed": constriction_coder(symbols, indexes, presorted=True),
            "constriction": constriction_coder(symbols, indexes, presorted=False),
            "CompressAI": compressai_coder(symbols, indexes),
        }

    large, small = (
        gaussian_symbols(count, len(SCALES)),
        gaussian_symbols(SMALL_SYMBOLS, SMALL_TABLES),
    )
    contestants, on_small = line_up(*large), line_up(*small)
    streams = {name: each.encode() for name, each in contestants.items()}
    for name, each in contestants.items():
        decoded = each.decode(streams[name])
        wanted = (
            large[0][np.argsort(large[1], kind="stable")] if isinstance(decoded, list) else large[0]
        )
        np.testing.assert_array_equal(
            np.hstack(decoded) if isinstance(decoded, list) else decoded, wanted
        )

    seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, each in contestants.items():
            seconds[name].append((timed(each.encode), timed(each.decode, streams[name])))
    return {
        name: [
            *(count / 1e6 / statistics.median(times) for times in zip(*seconds[name], strict=True)),
            len(streams[name]) / ideal_bytes(*large),
            len(on_small[name].encode()) / ideal_bytes(*small),
        ]
        for name in contestants
    }


def timed(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--symbols", type=int, default=1 << 20)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.threads:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
        os.environ["TARIA_THREADS"] = str(options.threads)
        print(json.dumps(race(options.symbols, options.rounds)))
        return

    one, two = (
        json.loads(subprocess.check_output([sys.executable, *sys.argv, f"--threads={n}"]))
        for n in (1, 2)
    )
    ideal = ideal_bytes(*gaussian_symbols(SMALL_SYMBOLS, SMALL_TABLES))
    print(
        f"The small input is {ideal:,.0f} bytes at {8 * ideal / SMALL_SYMBOLS:.2f} bits a symbol."
    )
    print("In brackets, for a peer: Taria's speed over its. For two threads: theirs over one's.\n")
    print("| Coder | Encode, Msym/s | Decode, Msym/s | Over the ideal size | The same, small |")
    print("|---|---|---|---|---|")
    ours, threaded = np.array(one["Taria"]), np.array(two["Taria"])
    rows = [(name, row, ours / row) for name, row in one.items()]
    for name, row, ratios in [*rows, ("Taria, two threads", threaded, threaded / ours)]:
        speeds = " | ".join(f"{row[n]:.0f} ({ratios[n]:.2f}×)" for n in (0, 1))
        print(f"| {name} | {speeds} | {row[2] - 1:.2%} | {row[3] - 1:.2%} |")


if __name__ == "__main__":
    main()
