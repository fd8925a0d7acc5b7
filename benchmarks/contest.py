"""Racing compressors against each other."""

import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Contestant(NamedTuple):
    encode: Callable[[], Any]
    decode: Callable[[Any], Any]
    extra_bytes: int = 0
    prepare: Callable[[], None] = lambda: None  # Before each encoding, and not timed.

    def size(self) -> int:
        self.prepare()
        return len(self.encode()) + self.extra_bytes


class Result(NamedTuple):
    size: int
    encoding: float
    decoding: float

    @property
    def seconds(self) -> float:
        return self.encoding + self.decoding


def race(contestants: Mapping[str, Contestant], rounds: int) -> dict[str, Result]:
    """They take turns, so a busy spell slows them all. Times are medians."""
    sizes = {name: each.size() for name, each in contestants.items()}
    times = np.median([list(map(_turn, contestants.values())) for _ in range(rounds)], axis=0)
    return {name: Result(sizes[name], *own) for name, own in zip(sizes, times, strict=True)}


def _turn(contestant: Contestant) -> tuple[float, float]:
    contestant.prepare()
    start = time.perf_counter()
    data = contestant.encode()
    middle = time.perf_counter()
    contestant.decode(data)
    return middle - start, time.perf_counter() - middle


def pin_to_one_core() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.environ["TARIA_THREADS"] = "1"


def load_fields(directory: Path) -> dict[str, NDArray[Any]]:
    """By their paths below it, without the suffix."""
    paths = sorted(directory.rglob("*.npy"))
    if not paths:
        raise SystemExit(f"{directory} has no .npy file")
    return {str(path.relative_to(directory).with_suffix("")): np.load(path) for path in paths}


def geometric_mean(numbers: ArrayLike) -> float:
    return float(np.exp(np.log(numbers).mean()))
