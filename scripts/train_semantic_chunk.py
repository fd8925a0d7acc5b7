"""Train the shipped NeuralEncoder and VectorQuantizer.

    python scripts/train_semantic_chunk.py TRAINING_FIELDS [--output src/taria/_weights]

The linear layers start as the patches' principal components and the codebook as their k-means.
Then everything trains together on the expected error under a soft choice of code, which hardens
as it goes. With 256 codes that expectation is exact, so no gradient has to be estimated.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from field_chunk import PATCH, to_unit_range
from flax import nnx
from rich.progress import track

from taria.models import NeuralEncoder
from taria.quant import VectorQuantizer

CODES, FEATURES, BATCH = 256, 16, 2048
REAL_PATCHES, SYNTHETIC_FIELDS, SYNTHETIC_PATCHES = 16384, 384, 384


def synthetic_field(rng: np.random.Generator, side: int = 256) -> np.ndarray:
    """Noise with a power-law spectrum: as it is, stretched along one axis, skewed or peaked."""
    along, across = np.meshgrid(np.fft.fftfreq(side), np.fft.fftfreq(side))
    frequency = np.hypot(along * rng.choice([1, 1, 3]), across) + 1 / side
    spectrum = np.fft.fft2(rng.standard_normal((side, side))) * frequency ** -rng.uniform(1, 2.6)
    field = np.fft.ifft2(spectrum).real
    field = (field - field.mean()) / field.std()
    field = to_unit_range(np.exp(field * rng.uniform(0.3, 3)) if rng.random() < 0.4 else field)
    # One slice of a larger field spans only a part of the whole range.
    span = rng.uniform(0.3, 1)
    return field * span + (rng.uniform(0, 1 - span) if field.mean() > 0.2 else 0)


def sample_patches(field: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Patches from anywhere, in any of the eight orientations."""
    slices = field.reshape(-1, *field.shape[-2:])
    windows = np.lib.stride_tricks.sliding_window_view(slices, (PATCH, PATCH), axis=(1, 2))
    patches = windows[tuple(rng.integers(size, size=count) for size in windows.shape[:3])]
    for turn in (np.s_[:, ::-1], np.s_[:, :, ::-1]):
        patches = np.where(rng.random((count, 1, 1)) < 0.5, patches[turn], patches)
    return np.where(rng.random((count, 1, 1)) < 0.5, patches.swapaxes(1, 2), patches)


def sources(directory: Path, rng: np.random.Generator) -> Iterator[np.ndarray]:
    for path in sorted(directory.glob("*.npy")):
        yield sample_patches(to_unit_range(np.load(path)), REAL_PATCHES, rng)
    for _ in range(SYNTHETIC_FIELDS):
        yield sample_patches(synthetic_field(rng), SYNTHETIC_PATCHES, rng)


def training_set(directory: Path, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Patches, and weights that make each source count by its gain in dB over block means."""
    groups = list(sources(directory, rng))
    weights = [np.full(len(group), 1 / (group.var(axis=(1, 2)).mean() + 1e-5)) for group in groups]
    patches = np.concatenate(groups).reshape(-1, PATCH * PATCH)
    return patches.astype(np.float32), np.concatenate(weights).astype(np.float32)


def k_means(points: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    centres, nearest = [], np.ones(len(points))
    for _ in range(CODES):  # k-means++
        odds = weights * nearest
        centres.append(points[rng.choice(len(points), p=odds / odds.sum())])
        distance = np.square(points - centres[-1]).sum(axis=1, dtype=np.float64)
        nearest = np.minimum(nearest, distance) if len(centres) > 1 else distance
    centres = np.array(centres)
    for _ in track(range(60), "k-means"):
        codes = np.argmin(np.square(centres).sum(axis=1) - 2 * points @ centres.T, axis=1)
        mass = np.bincount(codes, weights, CODES)[:, None]
        sums = np.stack([np.bincount(codes, weights * axis, CODES) for axis in points.T], axis=1)
        centres = np.where(mass > 0, sums / np.maximum(mass, 1e-9), centres).astype(np.float32)
    return centres


def initialise(
    patches: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[NeuralEncoder, VectorQuantizer]:
    moments = (patches.T * weights) @ patches
    basis = np.linalg.eigh(moments.astype(np.float64)).eigenvectors[:, : -FEATURES - 1 : -1]
    basis = basis.astype(np.float32)
    encoder = NeuralEncoder(features=FEATURES, rngs=nnx.Rngs(0))
    encoder.project.kernel[...] = jnp.asarray(basis)
    encoder.render.kernel[...] = jnp.asarray(basis.T)
    return encoder, VectorQuantizer(k_means(patches @ basis, weights, rng))


def squared_distances(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.square(a).sum(1, keepdims=True) - 2 * a @ b.T + jnp.square(b).sum(1)


def expected_error(
    model: nnx.List, patches: jax.Array, weights: jax.Array, temperature: jax.Array
) -> jax.Array:
    encoder, quantizer = model
    codebook = quantizer.codebook[...]
    latents = encoder.encode(patches.reshape(-1, PATCH, PATCH))[:, 0, 0]
    pictures = encoder.decode(codebook[:, None, None]).reshape(CODES, -1)
    weights = weights[:, None] / PATCH**2
    choice = jax.nn.softmax(-squared_distances(latents, codebook) * weights / temperature)
    return (choice * squared_distances(patches, pictures) * weights).sum(1).mean()


def train(
    model: nnx.List, patches: np.ndarray, weights: np.ndarray, steps: int, rng: np.random.Generator
) -> None:
    rate = optax.warmup_cosine_decay_schedule(0, 1e-4, steps // 20, steps)
    optimizer = nnx.Optimizer(model, optax.adam(rate), wrt=nnx.Param)

    @nnx.jit
    def step(model: nnx.List, optimizer: nnx.Optimizer, *batch: jax.Array) -> None:
        optimizer.update(model, nnx.grad(expected_error)(model, *batch))

    for temperature in track(np.geomspace(0.02, 0.004, steps, dtype=np.float32), "training"):
        chosen = rng.integers(len(patches), size=BATCH)
        step(model, optimizer, patches[chosen], weights[chosen], temperature)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fields", type=Path, help="a directory of .npy fields")
    parser.add_argument(
        "--output", type=Path, default=Path(__file__).parents[1] / "src/taria/_weights"
    )
    parser.add_argument("--steps", type=int, default=4000)
    options = parser.parse_args()
    if not any(options.fields.glob("*.npy")):
        parser.error(f"{options.fields} holds no .npy file")
    rng = np.random.default_rng(0)
    patches, weights = training_set(options.fields, rng)
    encoder, quantizer = initialise(patches, weights, rng)
    train(nnx.List([encoder, quantizer]), patches, weights, options.steps, rng)
    encoder.save(options.output / "neural_encoder.safetensors")
    quantizer.save(options.output / "vector_quantizer.safetensors")


if __name__ == "__main__":
    main()
