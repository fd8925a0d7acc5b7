"""A tiled matrix product and a matrix-vector product, in the kernel language.

This is also a model file: `taria export examples/kernels.py --target cuda`.
"""

import jax.numpy as jnp

from taria import Tensor, f32, gpu
from taria import lang as kl

SIDE = 16  # A block is SIDE × SIDE threads.


@kl.kernel(block_size=SIDE * SIDE, reference=jnp.matmul)
def gemm(
    a: kl.In[f32, "m", "k"], b: kl.In[f32, "k", "n"], c: kl.Out[f32, "m", "n"], *, each: int = 2
) -> None:
    """A block computes one tile of c, and a thread `each` × `each` of its values."""
    tile = SIDE * each
    top, left = (tile * n for n in kl.programs(*(kl.ceil_div(size, tile) for size in c.shape)))
    thread, _ = kl.thread_id()
    y, x = thread // SIDE, thread % SIDE
    rows, columns = ([start + SIDE * n for n in range(each)] for start in (y, x))
    a_slab, b_slab = kl.shared(f32, tile, SIDE), kl.shared(f32, SIDE, tile)
    sums = [[kl.Variable(0.0) for _ in columns] for _ in rows]

    for depth in kl.loop(0, a.shape[1], SIDE):
        for row, column in zip(rows, columns, strict=True):
            a_slab[row, x] = a.tile(top, depth)[row, x]
            b_slab[y, column] = b.tile(depth, left)[y, column]
        kl.barrier()
        for k in kl.loop(0, SIDE, unroll=4):
            for row, row_sums in zip(rows, sums, strict=True):
                for column, total in zip(columns, row_sums, strict=True):
                    total.value = kl.fma(a_slab[row, k], b_slab[k, column], total.value)
        kl.barrier()

    for row, row_sums in zip(rows, sums, strict=True):
        for column, total in zip(columns, row_sums, strict=True):
            c.tile(top, left)[row, column] = total.value


def block_sum(value: kl.Value) -> kl.Value:
    """The sum over the block: through shuffles as far as they reach, then shared memory."""
    thread, block_size = kl.thread_id()
    width = kl.subgroup_size()
    partial, own = kl.shared(f32, block_size // width), kl.subgroup_sum(value)
    with kl.when(thread % width == 0):
        partial[thread // width] = own
    kl.barrier()
    total = kl.Variable(0.0)
    for group in kl.loop(0, partial.size):
        total.value += partial[group]
    return total.value


@kl.kernel(reference=jnp.matmul)
def gemv(a: kl.In[f32, "m", "k"], x: kl.In[f32, "k"], y: kl.Out[f32, "m"]) -> None:
    """A block of any size takes one row. Neighbouring threads read neighbouring values."""
    (row,) = kl.programs(y.size)
    thread, block_size = kl.thread_id()
    own = kl.Variable(0.0)
    for k in kl.loop(thread, x.size, block_size):
        own.value = kl.fma(a[row, k], x[k], own.value)
    total = block_sum(own.value)
    with kl.when(thread == 0):
        y[row] = total


@gpu.kernel
def two_products(
    a: Tensor[f32, "m", "k"], b: Tensor[f32, "k", "n"], x: Tensor[f32, "n"]
) -> Tensor[f32, "m"]:
    return gemv(gemm(a, b), x)
