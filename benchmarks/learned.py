"""An imported mbt2018-mean beside CompressAI, and product quantization beside faiss.

    python benchmarks/learned.py PHOTOS IMAGE.png WEIGHTS.safetensors [--checkpoint FILE]

The model has the zoo's smaller size. Without a checkpoint it is first trained briefly on PHOTOS.
The vectors are the embedding table in WEIGHTS. Contestants take turns on one core.
docs/benchmarks.md says how to install the peers.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from contest import Contestant, pin_to_one_core, race

pin_to_one_core()  # Before the libraries count the cores.
import torch_geometric  # noqa: F401 (It may import transformers, which must not see the mocks.)

for unused in ("torchvision", "torchvision.transforms"):  # CompressAI's datasets import them.
    sys.modules.setdefault(unused, MagicMock())

import faiss
import numpy as np
import safetensors.torch
import torch
from compressai.models import MeanScaleHyperprior
from flax import nnx
from PIL import Image

import taria

WIDTH, LATENTS, STEPS = 128, 192, 600


def pixels(path: Path) -> Any:
    return np.array(Image.open(path).convert("RGB"))


def train_briefly(photos: Path, checkpoint: Path) -> None:
    torch.manual_seed(0)
    images = torch.tensor(np.stack([pixels(path) for path in sorted(photos.glob("*.png"))]))
    crops = images.unfold(1, 128, 128).unfold(2, 128, 128).flatten(0, 2)
    model = MeanScaleHyperprior(WIDTH, LATENTS)
    optimizer = torch.optim.Adam(model.parameters(), 3e-4)
    for _ in range(STEPS):
        result = model(batch := crops[torch.randint(len(crops), (1,))] / 255)
        rate = sum(-each.log2().sum() for each in result["likelihoods"].values()) / 128**2
        optimizer.zero_grad()
        (rate + 0.013 * 255**2 * (result["x_hat"] - batch).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    model.update(force=True, update_quantiles=True)
    torch.save(model.state_dict(), checkpoint)


@torch.no_grad()
def compare_with_compressai(checkpoint: Path, image: Any, rounds: int) -> None:
    model = MeanScaleHyperprior.from_state_dict(torch.load(checkpoint)).eval()
    model = model.to(memory_format=torch.channels_last)  # Its faster layout.
    shape = [size // 64 for size in image.shape[:2]]

    def encode() -> bytes:
        y, z = model.compress(torch.tensor(image).permute(2, 0, 1)[None] / 255)["strings"]
        return len(y[0]).to_bytes(4) + y[0] + z[0]

    def decode(data: bytes) -> Any:
        cut = 4 + int.from_bytes(data[:4])
        result = model.decompress([[data[4:cut]], [data[cut:]]], shape)["x_hat"][0]
        return (255 * result).round().byte().permute(1, 2, 0).numpy()

    with tempfile.TemporaryDirectory() as directory:
        imported, path = taria.importing.from_compressai(checkpoint), Path(directory, "m.py")
        path.write_text(imported.source)
        taria.nn.save(imported.codec, path.with_suffix(".safetensors"))
        own = partial(taria.compress, image, model=path), partial(taria.decompress, model=path)
        contestants = {"Taria": Contestant(*own), "CompressAI": Contestant(encode, decode)}
        errors = {
            name: np.square(each.decode(each.encode()) / 255 - image / 255).mean()
            for name, each in contestants.items()
        }
        results = race(contestants, rounds)
    print("| mbt2018-mean | Bytes | PSNR, dB | Encode, ms | Decode, ms |\n|---|---|---|---|---|")
    for name, (size, *times) in results.items():
        ratios = np.divide(times, results["Taria"][1:])
        cells = " | ".join(f"{1e3 * t:.0f} ({r:.2f}×)" for t, r in zip(times, ratios, strict=True))
        print(f"| {name} | {size:,} | {-10 * np.log10(errors[name]):.3f} | {cells} |")


def compare_with_faiss(vectors: Any, groups: int, rounds: int) -> None:
    depth = vectors.shape[1]
    own = taria.quant.ProductQuantizer(256, depth, groups=groups, rngs=nnx.Rngs(0))
    own.fit(vectors)
    other = faiss.ProductQuantizer(depth, groups, 8)
    other.train(vectors)
    contestants = {
        "Taria": Contestant(partial(taria.compile(own.apply, vectors), vectors), len),
        "faiss": Contestant(partial(other.compute_codes, vectors), len),
    }
    errors = [
        np.square(lookup(each.encode()) - vectors).mean()
        for lookup, each in zip((own.lookup, other.decode), contestants.values(), strict=True)
    ]
    seconds = [result.encoding for result in race(contestants, rounds).values()]
    times = f"{1e3 * seconds[0]:.0f} | {1e3 * seconds[1]:.0f} ({seconds[1] / seconds[0]:.2f}×)"
    print(f"| {groups} | {errors[0] / errors[1]:.4f} | {times} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("photos", "image", "weights"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--checkpoint", type=Path, default=Path("mbt2018-mean.pth"))
    parser.add_argument("--groups", type=int, nargs="*", default=[18, 72])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    faiss.omp_set_num_threads(1)
    if not options.checkpoint.exists():
        train_briefly(options.photos, options.checkpoint)
    compare_with_compressai(options.checkpoint, pixels(options.image), options.rounds)

    table = safetensors.torch.load_file(options.weights)["model.embed_tokens.weight"]
    print("\n| Bytes a vector | Squared error over faiss's | Taria encodes, ms | faiss, ms |")
    print("|---|---|---|---|")
    for groups in options.groups:
        compare_with_faiss(table.float().numpy(), groups, options.rounds)


if __name__ == "__main__":
    main()
