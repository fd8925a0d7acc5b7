"""What the space-channel context gains over the mean-scale hyperprior, at an equal budget.

    python benchmarks/context_model.py PHOTOS KODAK [--steps N] [--keep FOLDER]

Both models have the same transforms with the same first weights, and see the same crops and
qualities. Each is trained once for a range of rates, and then codes every image of KODAK for real
at five qualities. A run goes on from the checkpoints in FOLDER.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx
from PIL import Image
from scipy.interpolate import PchipInterpolator

import taria
from taria import models, nn, training

WIDTH, LATENTS, SIDE = 64, 48, 32
QUALITIES = 0, 0.25, 0.5, 0.75, 1
NAMES = "hyperprior", "context"


def new_codec(name: str) -> models.Codec:
    rngs, widths = nnx.Rngs(0), [3, WIDTH, LATENTS]
    analysis = nn.Analysis(widths, strides=(4, 2), rngs=rngs)
    synthesis = nn.Synthesis(widths[::-1], strides=(2, 4), sub_pixel=True, rngs=rngs)
    shared: Any = {"activation": "leaky_relu", "rngs": rngs}
    side = (
        nn.Analysis([LATENTS, *[SIDE] * 3], strides=(1, 2, 2), **shared),
        nn.Synthesis([SIDE, SIDE, LATENTS, 2 * LATENTS], strides=(2, 2, 1), **shared),
        models.Factorized(SIDE, rngs=rngs),
    )
    if name == "hyperprior":
        coder: models.LatentCoder = models.Hyperprior(*side)
    else:
        coder = models.SpaceChannelContext(*side, groups=(6, 6, 12, 24), width=48, rngs=rngs)
    return models.Codec(analysis, synthesis, models.VariableRate(coder, LATENTS))


def trained(name: str, photos: Path, steps: int, folder: Path) -> models.Codec:
    if not (weights := folder / f"{name}-{steps}.safetensors").exists():
        settings = training.Settings(steps=steps, batch=4, learning_rate=1.5e-3)
        checkpoint = weights.with_suffix(".checkpoint.safetensors")
        result = training.train(new_codec(name), photos, settings, checkpoint=checkpoint)
        print(f"{name}: {result.score}; exactness cost {result.exactness_cost:+.2%}", flush=True)
        nn.save(result.codec, weights)
    return nn.load(nnx.eval_shape(lambda: new_codec(name)), weights)


def measure(codec: models.Codec, images: list[Any]) -> Any:
    """Bits a pixel and PSNR, as [image, quality, 2]. Every byte of the .trz counts."""

    def point(image: Any, quality: float) -> tuple[float, float]:
        blob = taria.compress(image, model=codec, quality=quality)
        error = np.square(taria.decompress(blob, model=codec).astype(float) - image).mean()
        return 8 * len(blob) / image[..., 0].size, 10 * np.log10(255**2 / error)

    return np.array([[point(image, quality) for quality in QUALITIES] for image in images])


def bd_rate(anchor: Any, other: Any) -> float:
    """Bjøntegaard's mean change in size at equal PSNR, over the range that both curves cover."""
    low, high = max(anchor[0, 1], other[0, 1]), min(anchor[-1, 1], other[-1, 1])
    first, second = (
        PchipInterpolator(curve[:, 1], np.log(curve[:, 0])).integrate(low, high)
        for curve in (anchor, other)
    )
    return float(np.expm1((second - first) / (high - low)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("photos", "kodak"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=9000)
    parser.add_argument("--keep", type=Path, default=Path("context-model"))
    options = parser.parse_args()
    options.keep.mkdir(exist_ok=True)
    paths = sorted(options.kodak.glob("*.png"))
    images = [np.array(Image.open(path).convert("RGB")) for path in paths]
    anchor, context = (
        measure(trained(name, options.photos, options.steps, options.keep), images)
        for name in NAMES
    )

    print("| Quality | Hyperprior, bits a pixel | PSNR, dB | Context, bits a pixel | PSNR, dB |")
    print("|---|---|---|---|---|")
    for quality, *points in zip(QUALITIES, anchor.mean(0), context.mean(0), strict=True):
        print(f"| {quality} |", *(f"{bits:.4f} | {psnr:.2f} |" for bits, psnr in points))
    changes = np.array(list(map(bd_rate, anchor, context)))
    print(f"\nBD-rate, as the mean over {len(paths)} images: {changes.mean():+.1%}")
    for label, number in (("Worst", changes.argmax()), ("Best", changes.argmin())):
        print(f"{label}: {changes[number]:+.1%}, on {paths[number].name}")


if __name__ == "__main__":
    main()
