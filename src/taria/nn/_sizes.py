"""Padding and cropping the axes between the batch and the channels, whose sizes may be symbolic."""

from collections.abc import Sequence
from typing import Any

from jax import Array, lax


def ceil_div(size: Any, divisor: int) -> Any:
    return (size + (divisor - 1)) // divisor


def padded(x: Array, sizes: Sequence[Any]) -> Array:
    """With zeros at the end of each axis, up to its new size."""
    spare = [(0, new - old, 0) for old, new in zip(x.shape[1:-1], sizes, strict=True)]
    return lax.pad(x, x.dtype.type(0), [(0, 0, 0), *spare, (0, 0, 0)])


def cropped(x: Array, sizes: Sequence[Any]) -> Array:
    """Indexing would give the smaller of two symbolic sizes, which JAX cannot always simplify."""
    return lax.slice(x, [0] * x.ndim, [x.shape[0], *sizes, x.shape[-1]])
