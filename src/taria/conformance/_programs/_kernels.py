"""Kernels as a user would write them, one for each way in which a launch uses memory."""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np

from taria import lang as kl


def _matrix(role: Any, dtype: np.dtype[Any]) -> Any:
    return role[dtype, "rows", "columns"]


@cache
def reverse_rows(dtype: np.dtype[Any]) -> kl.Kernel:
    """It goes through shared memory, and writes every value."""

    def reverse_rows(x: kl.Ref, y: kl.Ref) -> None:
        (row,), (thread, threads), width = kl.programs(x.shape[0]), kl.thread_id(), x.shape[1]
        staged = kl.shared(x.type, width)
        for column in kl.loop(thread, width, threads):
            staged[column] = x[row, column]
        kl.barrier()
        for column in kl.loop(thread, width, threads):
            y[row, column] = staged[width - 1 - column]

    reverse_rows.__annotations__ = {"x": _matrix(kl.In, dtype), "y": _matrix(kl.Out, dtype)}
    return kl.kernel(reference=lambda x: x[:, ::-1], zeroed=False)(reverse_rows)


@cache
def lower_triangle(dtype: np.dtype[Any]) -> kl.Kernel:
    """It relies on an output that starts as zeros."""

    def lower_triangle(x: kl.Ref, y: kl.Ref) -> None:
        (row,), (thread, threads) = kl.programs(x.shape[0]), kl.thread_id()
        for column in kl.loop(thread, kl.minimum(row + 1, x.shape[1]), threads):
            y[row, column] = x[row, column]

    lower_triangle.__annotations__ = {"x": _matrix(kl.In, dtype), "y": _matrix(kl.Out, dtype)}
    return kl.kernel(reference=jnp.tril)(lower_triangle)


@cache
def accumulate(dtype: np.dtype[Any]) -> kl.Kernel:
    """It updates its second input in place, from other rows of the first."""

    def accumulate(x: kl.Ref, total: kl.Ref) -> None:
        (row,), (thread, threads) = kl.programs(x.shape[0]), kl.thread_id()
        for column in kl.loop(thread, x.shape[1], threads):
            total[row, column] += x[x.shape[0] - 1 - row, column]

    accumulate.__annotations__ = {"x": _matrix(kl.In, dtype), "total": _matrix(kl.InOut, dtype)}
    return kl.kernel(reference=lambda x, total: total + x[::-1])(accumulate)
