"""Arrays that a caller holds, as sources."""

import math
import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from taria._container import crop, label
from taria._formats._source import Source
from taria.errors import ArgumentError


def array_source(name: str | None, value: Any) -> Source:
    # Testing for a subclass first spares the import of numpy.ma.
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(
            f"{label(name)} is a masked array, and its mask would be lost",
            hint="compress a.filled(v), with fill_value=v",
        )
    if isinstance(value, str | bytes | os.PathLike | Mapping) and not isinstance(value, np.generic):
        raise ArgumentError(
            f"{label(name)} is a {type(value).__name__}, not an array",
            hint="give an array, or a flat mapping of them; for a file, use compress_file",
        )
    lazy: Any = getattr(value, "data", value) if hasattr(value, "dims") else value  # As in xarray.
    if _is_dask_array(lazy):
        if any(map(math.isnan, lazy.shape)):
            raise ArgumentError(
                f"the shape of {label(name)} is unknown", hint="call its compute_chunk_sizes()"
            )
        return Source.ready(
            name, lazy.shape, lazy.dtype, lambda b: np.asarray(lazy[b]), remote=lazy
        )
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"NumPy cannot convert {label(name)}: {error}") from None
    return Source.ready(name, array.shape, array.dtype, partial(crop, array))


def _is_dask_array(value: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(value, sys.modules["dask.array"].Array)
