"""SZ3 and SPERR, each given an array in whichever way makes its result smallest."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import imagecodecs
import numpy as np
import zstandard
from contest import Contestant
from numpy.typing import NDArray
from pysz import sz, szAlgorithm, szConfig, szErrorBoundMode
from scipy.ndimage import distance_transform_edt

Array = NDArray[Any]


def sz3(field: Array, bound: float) -> Contestant:
    def contestant(values: Array, mask_bytes: int, algorithm: int) -> Contestant:
        config = szConfig()
        config.errorBoundMode, config.absErrorBound = szErrorBoundMode.ABS, bound
        config.cmprAlgo = algorithm
        return Contestant(
            lambda: sz.compress(values, config)[0],
            lambda data: sz.decompress(data, values.dtype.type, values.shape)[0],
            mask_bytes,
        )

    algorithms = szAlgorithm.INTERP_LORENZO, szAlgorithm.LORENZO_REG
    forms = [(field, 0), *_without_nan(field)]
    return min((contestant(*form, a) for form in forms for a in algorithms), key=Contestant.size)


def sperr(field: Array, bound: float) -> Contestant:
    """It crashes on NaN, and overflows on a fill value of 1e20."""
    values, mask_bytes = next(_without_nan(field), (field, 0))
    encode = partial(imagecodecs.sperr_encode, values, bound, "pwe")
    return Contestant(encode, imagecodecs.sperr_decode, mask_bytes)


def _without_nan(field: Array) -> Iterator[tuple[Array, int]]:
    """Stand-ins for a field with holes, and the bytes of a mask. Making them is not timed."""
    if (missing := np.isnan(field)).any():
        nearest = distance_transform_edt(missing, return_distances=False, return_indices=True)
        yield field[tuple(nearest)], len(zstandard.compress(np.packbits(missing).tobytes(), 19))
        yield np.where(missing, field.dtype.type(1e20), field), 0
