"""Time Taria's entropy coder beside constriction and CompressAI, and weigh its streams.

    python benchmarks/entropy_coders.py [--symbols 1048576] [--rounds 41]

Contestants take turns on one core, and with Taria on two cores in a second process. Every time is
from NumPy array to bytes, or back. docs/benchmarks.md says how to install the peers.
"""

import argparse
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest.mock import MagicMock

import numpy as np
from scipy.special import ndtr

SCALES = np.geomspace(0.11, 256, 64)
# About 12 KB at 0.3 bits a symbol: as many symbols as an image has, on the narrowest tables.
SMALL_SYMBOLS, SMALL_TABLES = 300_000, 12
THREADED = "Taria, two threads"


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
    import torch_geometric  # noqa: F401 (It may import transformers, which must not see the mocks.)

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


def line_up(symbols: Any, indexes: Any) -> dict[str, Contestant]:
    return {
        "Taria": taria_coder(symbols, indexes),
        "constriction": constriction_coder(symbols, indexes, presorted=False),
        "CompressAI": compressai_coder(symbols, indexes),
        "constriction, on sorted symbols": constriction_coder(symbols, indexes, presorted=True),
    }


def pin(threads: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ["TARIA_THREADS"] = str(threads)


def turn(contestant: Contestant) -> tuple[float, float]:
    """Seconds to encode, and to decode."""
    start = time.perf_counter()
    data = contestant.encode()
    middle = time.perf_counter()
    contestant.decode(data)
    return middle - start, time.perf_counter() - middle


def serve_two_threads(count: int, connection: Connection) -> None:
    pin(2)
    contestant = taria_coder(*gaussian_symbols(count, len(SCALES)))
    while connection.recv():
        connection.send(turn(contestant))


def excess(contestant: Contestant, symbols: Any, indexes: Any) -> float:
    """How far its stream is over the ideal size, once that has been seen to decode."""
    data = contestant.encode()
    if isinstance(decoded := contestant.decode(data), list):
        np.testing.assert_array_equal(np.hstack(decoded), symbols[indexes.argsort(kind="stable")])
    else:
        np.testing.assert_array_equal(decoded, symbols)
    return len(data) / ideal_bytes(symbols, indexes) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--symbols", type=int, default=1 << 20)
    parser.add_argument("--rounds", type=int, default=41)
    options = parser.parse_args()
    connection, other_end = multiprocessing.Pipe()
    spawn = multiprocessing.get_context("spawn")
    spawn.Process(target=serve_two_threads, args=(options.symbols, other_end), daemon=True).start()
    pin(1)

    large = gaussian_symbols(options.symbols, len(SCALES))
    small = gaussian_symbols(SMALL_SYMBOLS, SMALL_TABLES)
    contestants, on_small = line_up(*large), line_up(*small)
    sizes = {
        name: f"{excess(each, *large):.2%} | {excess(on_small[name], *small):.2%}"
        for name, each in contestants.items()
    }
    seconds = defaultdict(list)
    for _ in range(options.rounds):
        connection.send(True)
        seconds[THREADED].append(connection.recv())
        for name, each in contestants.items():
            seconds[name].append(turn(each))
    connection.send(False)

    ideal = ideal_bytes(*small)
    print(f"The small input is {ideal:,.0f} bytes, at {8 * ideal / SMALL_SYMBOLS:.2f} bits each.\n")
    print("| Coder | Encode, Msym/s | Decode, Msym/s | Over the ideal size | The same, small |")
    print("|---|---|---|---|---|")
    speeds = {name: options.symbols / 1e6 / np.median(seconds[name], axis=0) for name in seconds}
    for name in (*contestants, THREADED):
        ratios = (speeds["Taria"] / speeds[name]) ** (-1 if name == THREADED else 1)
        cells = " | ".join(f"{speeds[name][n]:.0f} ({ratios[n]:.2f}×)" for n in (0, 1))
        print(f"| {name} | {cells} | {sizes.get(name, sizes['Taria'])} |")


if __name__ == "__main__":
    main()
