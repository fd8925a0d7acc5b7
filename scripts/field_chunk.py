"""Make an input for models/semantic_chunk.taria from a field of two or more dimensions.

python scripts/field_chunk.py field.npy chunk.npy
"""

import argparse

import numpy as np

SIDE, PATCH = 1024, 32


def to_unit_range(field: np.ndarray) -> np.ndarray:
    """Scale the finite range to [0, 1]. Missing values take the mean."""
    field = field.astype(np.float64)
    finite = field[np.isfinite(field)]
    filled = np.where(np.isfinite(field), field, finite.mean())
    return ((filled - finite.min()) / (np.ptp(finite) or 1)).astype(np.float32)


def make_chunk(field: np.ndarray) -> np.ndarray:
    """A mosaic of evenly spaced slices, each cut to whole patches and repeated as needed."""
    height, width = (size - size % PATCH for size in field.shape[-2:])
    slices = to_unit_range(field).reshape(-1, *field.shape[-2:])[:, :height, :width]
    rows, columns = -(-SIDE // height), -(-SIDE // width)
    chosen = slices[np.linspace(0, len(slices), rows * columns, endpoint=False).astype(int)]
    mosaic = chosen.reshape(rows, columns, height, width).swapaxes(1, 2)
    return mosaic.reshape(rows * height, columns * width)[:SIDE, :SIDE]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("field")
    parser.add_argument("chunk")
    options = parser.parse_args()
    source = np.load(options.field)
    if source.ndim < 2 or min(source.shape[-2:]) < PATCH or not np.isfinite(source).any():
        parser.error(f"the field needs finite values, and two last axes of at least {PATCH}")
    np.save(options.chunk, make_chunk(source))
