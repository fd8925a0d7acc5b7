"""Feed the entropy decoder damaged streams. It must answer each, with symbols or an error.

python scripts/fuzz_decoder.py [--target cpu] [--seconds 60] [--seed 0]
"""

import argparse
import faulthandler
import time
from collections import Counter

import numpy as np

from taria.entropy import GaussianCoder
from taria.errors import StreamError

SCALES = np.geomspace(0.11, 256, 64)


def damage(data: bytes, rng: np.random.Generator) -> bytes:
    damaged = np.frombuffer(data, np.uint8).copy()
    header = 2 + (8 << data[1])
    match rng.integers(5):
        case 0:
            return data[: rng.integers(len(data))]
        case 1:
            return bytes([1, rng.integers(16)]) + rng.bytes(rng.integers(2 * len(data)))
        case 2:
            damaged[rng.integers(header, size=3)] = rng.choice([0, 1, 127, 128, 255], 3)
        case 3:
            damaged[rng.integers(len(data))] ^= 1 << rng.integers(8)
        case 4:
            damaged[rng.integers(len(data)) :] = rng.choice([0, 255])
    return damaged.tobytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    coder, rng = GaussianCoder(SCALES, options.target), np.random.default_rng(options.seed)
    outcomes, deadline = Counter[str](), time.monotonic() + options.seconds
    while time.monotonic() < deadline:
        faulthandler.dump_traceback_later(120, exit=True)
        indexes = rng.integers(64, size=int(10 ** rng.uniform(0, 5.5)))
        symbols = np.round(rng.standard_cauchy(indexes.size) * SCALES[indexes]).clip(-2e9, 2e9)
        data = coder.encode(symbols.astype(int), indexes)
        np.testing.assert_array_equal(coder.decode(data, indexes), symbols)
        for _ in range(50):
            try:
                is_same = np.array_equal(coder.decode(damage(data, rng), indexes), symbols)
                outcomes["the same symbols" if is_same else "wrong symbols"] += 1
            except StreamError:
                outcomes["an error"] += 1
    print(", ".join(f"{count:,} gave {outcome}" for outcome, count in outcomes.most_common()))


if __name__ == "__main__":
    main()
