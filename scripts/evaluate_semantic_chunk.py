"""Print the compiled model's PSNR on each field, beside 8-bit block means of the same size.

python scripts/evaluate_semantic_chunk.py FIELDS_DIRECTORY
"""

import argparse
from pathlib import Path

import numpy as np
from field_chunk import PATCH, SIDE, make_chunk

import taria

MODEL = Path(__file__).parents[1] / "models" / "semantic_chunk.taria"


def psnr(chunk: np.ndarray, approximation: np.ndarray) -> float:
    return float(-10 * np.log10(np.mean(np.square(chunk - approximation, dtype=np.float64))))


def block_means(chunk: np.ndarray) -> np.ndarray:
    """Each patch's mean, on 256 levels that span just the range of the means."""
    means = chunk.reshape(SIDE // PATCH, PATCH, SIDE // PATCH, PATCH).mean(axis=(1, 3))
    step = np.ptp(means) / 255 or 1
    rounded = means.min() + np.round((means - means.min()) / step) * step
    return rounded.repeat(PATCH, axis=0).repeat(PATCH, axis=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fields", type=Path)
    module = taria.compile(MODEL)
    print("| Field | Model | Block means | Gain |\n|---|---|---|---|")
    for path in sorted(parser.parse_args().fields.rglob("*.npy")):
        chunk = make_chunk(np.load(path))
        ours = psnr(chunk, module["decompress_chunk"](module["compress_chunk"](chunk)))
        theirs = psnr(chunk, block_means(chunk))
        print(
            f"| {path.parent.name}/{path.stem} | {ours:.2f} | {theirs:.2f} | {ours - theirs:+.2f} |"
        )
