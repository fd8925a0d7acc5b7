"""Train models/hyperprior.py on a folder of photographs, and judge it on another.

python scripts/train_hyperprior.py TRAIN [--check KODAK] [--steps 12000] [--output FILE]
"""

import argparse
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from PIL import Image

import taria
from taria import entropy, nn

MODEL = runpy.run_path(str(Path(__file__).parents[1] / "models" / "hyperprior.py"))
BATCH, CROP = 8, 64
# The loss is bits per pixel plus this times the mean squared error, on a scale of 0 to 255.
DISTORTION_WEIGHT = 0.0067


def read_images(folder: Path) -> list[np.ndarray]:
    images = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(folder.glob("*.png"))]
    if not images:
        raise SystemExit(f"{folder} holds no .png file")
    return images


def crops(images: list[np.ndarray], count: int, side: int, rng: np.random.Generator) -> np.ndarray:
    def crop(image: np.ndarray) -> np.ndarray:
        top, left = (rng.integers(size - side + 1) for size in image.shape[:2])
        return image[top : top + side, left : left + side][:, :: rng.choice([-1, 1])]

    return np.stack([crop(images[n]) for n in rng.integers(len(images), size=count)])


def loss(model: Any, images: jax.Array, key: jax.Array) -> jax.Array:
    """The rate is that of noisy values; the networks downstream see rounded ones."""

    def noisy(x: jax.Array) -> jax.Array:
        return x + jax.random.uniform(key, x.shape, minval=-0.5, maxval=0.5)

    def rounded(x: jax.Array) -> jax.Array:
        return x + jax.lax.stop_gradient(jnp.round(x) - x)

    latents, hypers = model.analyse(images)
    scales = jnp.exp(model.log_scales(rounded(hypers)))
    bits = (
        model.conditional.bits(noisy(latents), scales).sum() + model.prior.bits(noisy(hypers)).sum()
    )
    error = jnp.square(model.synthesise(rounded(latents)) - images).mean()
    return bits / images[..., 0].size + DISTORTION_WEIGHT * error


def train(images: list[np.ndarray], steps: int) -> Any:
    rng = np.random.default_rng(0)
    graph, parameters, rest = nnx.split(MODEL["Hyperprior"](nnx.Rngs(0)), nnx.Param, ...)
    rate = optax.warmup_cosine_decay_schedule(0, 3e-3, steps // 50, steps)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(rate))

    @jax.jit
    def step(parameters: Any, moments: Any, batch: jax.Array, number: int) -> Any:
        value, gradients = jax.value_and_grad(
            lambda each: loss(nnx.merge(graph, each, rest), batch, jax.random.key(number))
        )(parameters)
        updates, moments = optimizer.update(gradients, moments)
        return optax.apply_updates(parameters, updates), moments, value

    moments, losses = optimizer.init(parameters), []
    for number in range(1, steps + 1):
        parameters, moments, value = step(
            parameters, moments, crops(images, BATCH, CROP, rng), number
        )
        losses.append(float(value))
        if number % 500 == 0:
            print(f"step {number}: loss {np.mean(losses[-500:]):.3f}", flush=True)
    model = nnx.merge(graph, parameters, rest)
    model.make_exact(model.symbols(crops(images, 64, 2 * CROP, rng))[1])
    return model


def tiles(images: list[np.ndarray], side: int) -> Iterator[np.ndarray]:
    for image in images:
        for top in range(0, len(image) - side + 1, side):
            for left in range(0, image.shape[1] - side + 1, side):
                yield image[top : top + side, left : left + side]


def judge(model: Any, images: list[np.ndarray]) -> None:
    """Real bytes from a compiled module, beside what the float model expects."""
    pieces = list(tiles(images, MODEL["SIDE"]))

    def code(image: jax.Array) -> Any:
        latents, hypers = model.symbols(image[None])
        scales = jnp.exp(model.log_scales(hypers.astype(taria.f32)))
        bits = model.conditional.bits(latents, scales).sum() + model.prior.bits(hypers).sum()
        return (
            model.encode(latents, hypers),
            bits,
            jnp.clip(jnp.round(model.synthesise(latents)), 0, 255),
        )

    module, totals = taria.compile(code, pieces[0]), np.zeros(3)
    for piece in pieces:
        stream, bits, decoded = module(piece)
        totals += 8 * len(entropy.to_bytes(stream)), bits, np.square(decoded - piece).sum() / 3
    real, estimate, error = totals / (len(pieces) * MODEL["SIDE"] ** 2)
    psnr = 10 * np.log10(255**2 / error)
    print(f"{real:.4f} bits a pixel (estimate {estimate:.4f}) at {psnr:.2f} dB")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path)
    parser.add_argument("--check", type=Path)
    parser.add_argument("--steps", type=int, default=12000, help="0 only judges the output")
    parser.add_argument("--output", type=Path, default=MODEL["WEIGHTS"])
    options = parser.parse_args(arguments)
    if options.steps:
        nn.save(train(read_images(options.train), options.steps), options.output)
    if options.check:
        judge(nn.load(MODEL["Hyperprior"](nnx.Rngs(0)), options.output), read_images(options.check))


if __name__ == "__main__":
    main()
