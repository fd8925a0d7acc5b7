"""A matrix product in bf16, for tensor cores. The same source runs on every other target.

This is also a model file: `taria export examples/tensor_cores.py --target cuda`.
"""

import jax.numpy as jnp

from taria import Tensor, bf16, f32, gpu
from taria import lang as kl

THREADS = 128  # Four warps, two by two.
WIDE = 8  # The bf16 values in 16 bytes, which is what one copy moves.
BAND = 8  # Blocks go down so many rows of tiles before they move right, to share the cache.


def product(a: Tensor, b: Tensor) -> Tensor:
    return jnp.matmul(a, b, preferred_element_type=f32).astype(bf16)


def fetch(slab: kl.Ref, stage: kl.Value, matrix: kl.Ref, top: kl.Value, left: kl.Value) -> None:
    """Start to copy a tile. Past the matrix's edges it is zeros."""
    thread, _ = kl.thread_id()
    _, rows, pitch = slab.shape
    abreast = pitch // WIDE - 1
    column = thread % abreast * WIDE
    for first in range(0, rows, THREADS // abreast):
        row = first + thread // abreast
        kl.copy_async(slab.tile(stage, row, column), matrix.tile(top + row, left + column))


@kl.kernel(block_size=THREADS, reference=product, guarded=False, zeroed=False)
def gemm(
    a: kl.In[bf16, "m", "k"],
    b: kl.In[bf16, "k", "n"],
    c: kl.Out[bf16, "m", "n"],
    *,
    tile: int = 128,
    depth: int = 32,
    stages: int = 4,
) -> None:
    """A block computes one tile of c, and each warp a quarter of that."""
    (m, n), half = c.shape, tile // 2
    band, across, down = kl.programs(kl.ceil_div(m, BAND * tile), kl.ceil_div(n, tile), BAND)
    top, left = (band * BAND + down) * tile, across * tile
    thread, _ = kl.thread_id()
    y, x = thread // 64 * half, thread // 32 % 2 * half
    # A spare 16 bytes put the rows that are read together in different banks.
    a_slab = kl.shared(bf16, stages, tile, depth + WIDE)
    b_slab = kl.shared(bf16, stages, depth, tile + WIDE)
    sums = kl.Accumulator(f32, half, half)

    def start(step: kl.Value) -> None:
        fetch(a_slab, step % stages, a, top, step * depth)
        fetch(b_slab, step % stages, b, step * depth, left)
        kl.commit_copies()

    with kl.when(top < m):
        for step in range(stages - 1):
            start(step)
        for step in kl.loop(0, kl.ceil_div(a.shape[1], depth)):
            kl.wait_copies(pending=stages - 2)
            kl.barrier()  # This step's slabs are whole, and the last step's are free.
            start(step + stages - 1)
            stage = step % stages
            sums.add_product(a_slab.tile(stage, y, 0), b_slab.tile(stage, 0, x), depth)
        kl.wait_copies()
        for row, column, total in sums:
            c.tile(top + y, left + x)[row, column] = total


@gpu.kernel
def multiply(a: Tensor[bf16, 4096, 4096], b: Tensor[bf16, 4096, 4096]) -> Tensor[bf16, 4096, 4096]:
    return gemm(a, b)
