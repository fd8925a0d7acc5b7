import numpy as np


def smooth(*shape, dtype=np.float32):
    """Values within ±100, or from 0 to 200 for unsigned integers."""
    waves = sum(np.sin(axis / (3 + n) + n) for n, axis in enumerate(np.indices(shape, sparse=True)))
    values = np.asarray(waves * 100 / max(1, len(shape)))
    return np.asarray(values + 100 * (np.dtype(dtype).kind == "u")).astype(dtype)


def assert_same(actual, expected):
    assert isinstance(actual, np.ndarray)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def assert_within(actual, expected, bound):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), 0, bound)
