"""Lossless compression beside its peers: bf16 weights and ZipNN; fields and three others.

    python benchmarks/lossless.py FIELDS WEIGHTS.safetensors [--rounds 5]

Contestants take turns on one core. docs/benchmarks.md says how to install the peers.
"""

import argparse
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import blosc2
import ml_dtypes
import numpy as np
import pcodec
import safetensors
from contest import Contestant, geometric_mean, load_fields, pin_to_one_core, race
from numpy.typing import NDArray
from zipnn import ZipNN

import taria


def taria_on(data: Any, preset: str = "best") -> Contestant:
    return Contestant(partial(taria.compress, data, preset=preset), taria.decompress)


def zipnn_on(tensors: dict[str, NDArray[Any]]) -> Contestant:
    """All tensors in one buffer, which is its fastest way. It overwrites that, so gets a copy."""
    codec = ZipNN(input_format="byte", bytearray_dtype="bfloat16", threads=1)
    whole = b"".join(tensor.tobytes() for tensor in tensors.values())
    copies: list[bytearray] = []
    return Contestant(
        lambda: codec.compress(copies.pop()),
        codec.decompress,
        prepare=lambda: copies.append(bytearray(whole)),
    )


def blosc2_on(field: NDArray[Any]) -> Contestant:
    """The best of its shuffles, with zstd."""
    shuffle, bits = blosc2.Filter.SHUFFLE, blosc2.Filter.BITSHUFFLE

    def contestant(*filters: blosc2.Filter) -> Contestant:
        options = {"filters": list(filters), "filters_meta": [0] * len(filters), "nthreads": 1}
        encode = partial(blosc2.compress2, field, typesize=field.itemsize, clevel=5, **options)
        return Contestant(encode, partial(blosc2.decompress2, nthreads=1))

    ways = [(), (shuffle,), (bits,), (shuffle, blosc2.Filter.BYTEDELTA)]
    return min((contestant(*filters) for filters in ways), key=Contestant.size)


def zlib_on(field: NDArray[Any]) -> Contestant:
    """With or without shuffle. Shuffling is not timed."""
    forms = field.tobytes(), field.reshape(-1, 1).view(np.uint8).T.tobytes()
    ways = (Contestant(partial(zlib.compress, form), zlib.decompress) for form in forms)
    return min(ways, key=Contestant.size)


def pcodec_on(field: NDArray[Any]) -> Contestant:
    encode = partial(pcodec.standalone.simple_compress, field.reshape(-1), pcodec.ChunkConfig())
    return Contestant(encode, pcodec.standalone.simple_decompress)


def load_weights(path: Path) -> dict[str, NDArray[Any]]:
    return {
        name: np.frombuffer(tensor["data"], ml_dtypes.bfloat16).reshape(tensor["shape"])
        for name, tensor in safetensors.deserialize(path.read_bytes())
        if tensor["dtype"] == "BF16"
    }


def print_table(title: str, cases: list[tuple[int, dict[str, Contestant]]], rounds: int) -> None:
    """Each case is its size in bytes, and its contestants."""
    sizes = np.array([size for size, _ in cases])
    results = [race(contestants, rounds) for _, contestants in cases]
    print(f"\n| {title} | Ratio | Best case | Encode, MB/s | Decode, MB/s | Both, over Taria's |")
    print("|---|---|---|---|---|---|")
    first = np.array([next(iter(each.values())).size for each in results])
    own = sum(next(iter(each.values())).seconds for each in results)
    for name in results[0]:
        stored, encoding, decoding = np.array([each[name] for each in results]).T
        speeds = " | ".join(f"{sizes.sum() / t.sum() / 1e6:.0f}" for t in (encoding, decoding))
        both = (encoding.sum() + decoding.sum()) / own
        ratios = f"{geometric_mean(sizes / stored):.3f} | {max(first / stored):.3f}×"
        print(f"| {name} | {ratios} | {speeds} | {both:.2f}× |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fields", type=Path, help="a directory with .npy files in it or below")
    parser.add_argument("weights", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    pin_to_one_core()
    tensors, fields = load_weights(options.weights), list(load_fields(options.fields).values())
    for array in (*tensors.values(), *fields):
        if taria.decompress(taria.compress(array)).tobytes() != array.tobytes():
            raise SystemExit("an array did not come back whole")

    size = sum(tensor.nbytes for tensor in tensors.values())
    on_weights = {"Taria": taria_on(tensors), "ZipNN": zipnn_on(tensors)}
    print_table("Weights", [(size, on_weights)], options.rounds)
    makers = {
        "Taria, `best`": taria_on,
        "Taria, `fast`": partial(taria_on, preset="fast"),
        "blosc2": blosc2_on,
        "pcodec": pcodec_on,
        "zlib": zlib_on,
    }
    cases = [(a.nbytes, {name: make(a) for name, make in makers.items()}) for a in fields]
    print_table("Fields", cases, options.rounds)


if __name__ == "__main__":
    main()
