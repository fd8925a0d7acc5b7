"""Find a vector's nearest neighbours among product-quantized ones, without decoding any of them.

python examples/search_compressed.py [VECTORS.npy]
"""

import sys

import jax
import numpy as np
from flax import nnx

import taria
from taria import quant

GROUPS, NEIGHBOURS, QUERIES = 8, 10, 20


def clustered_vectors() -> np.ndarray:
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(400, 32))
    return centres[rng.integers(400, size=4000)] + 0.2 * rng.normal(size=(4000, 32))


def main(vectors: np.ndarray) -> float:
    queries, vectors = np.split(vectors.astype(np.float32), [QUERIES])
    quantizer = quant.ProductQuantizer(256, vectors.shape[1], groups=GROUPS, rngs=nnx.Rngs(0))
    quantizer.fit(vectors, iterations=10)
    codes = taria.compile(quantizer.apply, vectors)(vectors)

    def nearest(query: jax.Array, codes: jax.Array) -> jax.Array:
        # One small table for each group, and then only look-ups and sums.
        return jax.lax.top_k(-quantizer.distances(query, codes), NEIGHBOURS)[1]

    search = taria.compile(nearest, queries[0], codes)
    truths = [np.square(vectors - query).sum(axis=1).argmin() for query in queries]
    recall = np.mean([true in search(q, codes) for q, true in zip(queries, truths, strict=True)])
    print(f"{vectors.nbytes:,} bytes became {codes.nbytes:,}")
    print(f"the true neighbour is among the first {NEIGHBOURS} for {recall:.0%} of the queries")
    return float(recall)


if __name__ == "__main__":
    main(np.load(sys.argv[1]) if sys.argv[1:] else clustered_vectors())
