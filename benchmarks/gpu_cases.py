"""The work that `gpu.py` times, and the same work in PyTorch.

Only `Case.model` imports JAX, so that a machine with no compiler can run saved modules.
"""

import math
import runpy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

DTYPES = {
    **{"f32": np.float32, "tf32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16},
    **{"i8": np.int8, "i16": np.int16},
}
HEIGHT, WIDTH = 512, 768
CHANNELS = (3, 128, 128, 128, 192)  # The analysis transform of a mean-scale hyperprior.
SCALES = np.geomspace(0.11, 256, 64)
Arrays = list[np.ndarray]


@dataclass(frozen=True)
class Case:
    """A function to time.

    Attributes:
        unit: The hardware that does its arithmetic, or "symbols" for an entropy coder.
        work: Its operations, two for each multiply-add; or its symbols.
        model: Gives the function, and the types to compile it for if not those of the inputs.
        peer: From PyTorch and the inputs on its device, to the same work as a function.
        is_large: Whether the stand-in would take minutes.
        source: A case whose first result takes the place of the first input.
    """

    name: str
    unit: str
    work: float
    inputs: Callable[[], Arrays]
    model: Callable[[], tuple[Any, ...]]
    peer: Callable[..., Callable[[], Any]] | None = None
    is_large: bool = False
    source: str | None = None


def _random(unit: str, *shape: int) -> np.ndarray:
    """With a period that is prime, so that a gigabyte is quick to make."""
    values = np.random.default_rng(shape).standard_normal(1_000_003, np.float32)
    return np.resize((values * (30 if unit[0] == "i" else 1)).astype(DTYPES[unit]), shape)


def _of(unit: str, *shapes: tuple[int, ...]) -> Callable[[], Arrays]:
    return lambda: [np.roll(_random(unit, *shape), n) for n, shape in enumerate(shapes)]


def _gemm() -> Case:
    def model() -> tuple[Any, ...]:
        example = Path(__file__).parents[1] / "examples" / "tensor_cores.py"
        return (runpy.run_path(str(example))["multiply"],)

    inputs = _of("bf16", (4096, 4096), (4096, 4096))
    return Case("gemm_bf16", "bf16", 2 * 4096**3, inputs, model, lambda torch, a, b: lambda: a @ b)


def _transform(kind: str, unit: str, batch: int, *, any_size: bool = False) -> Case:
    is_analysis = kind == "analysis"
    widths = CHANNELS if is_analysis else CHANNELS[::-1]
    shape = (batch, HEIGHT, WIDTH, 3) if is_analysis else (batch, HEIGHT // 16, WIDTH // 16, 192)
    pixels = [batch * HEIGHT * WIDTH // 4**n for n in range(1, 5)]
    work = sum(2 * n * 25 * a * b for n, (a, b) in zip(pixels, pairwise(CHANNELS), strict=True))
    work += sum(2 * n * 128 * 128 for n in pixels[:3])  # GDN

    def model() -> tuple[Any, ...]:
        from flax import nnx

        from taria import Tensor, nn

        layers = nn.Analysis if is_analysis else nn.Synthesis
        network = layers(widths, dtype=DTYPES[unit], rngs=nnx.Rngs(0))
        sides = ("16*h", "16*w") if is_analysis else ("h", "w")
        types = [Tensor[(np.dtype(DTYPES[unit]), batch, *sides, shape[-1])]] * any_size
        return (lambda x: network(x)), *types

    def peer(torch: Any, x: Any) -> Callable[[], Any]:
        """As CompressAI has it, with the channels last, which cuDNN prefers."""
        settings = {"kernel_size": 5, "stride": 2, "padding": 2}
        layer = (
            torch.nn.Conv2d if is_analysis else partial(torch.nn.ConvTranspose2d, output_padding=1)
        )
        layers = torch.nn.Sequential(*(layer(a, b, **settings) for a, b in pairwise(widths)))
        layers = layers.to(x.device, x.dtype, memory_format=torch.channels_last)
        gamma, beta = (0.1 * torch.eye(128).reshape(128, 128, 1, 1)).to(x), torch.ones(128).to(x)

        def run() -> Any:
            y = layers[0](x.permute(0, 3, 1, 2))
            for each in layers[1:]:
                energy = torch.conv2d(y * y, gamma, beta)
                y = each(y * (energy.rsqrt() if is_analysis else energy.sqrt()))
            return y

        return run

    name = f"{kind}_{unit}" + f"_batch_{batch}" * (batch > 1) + "_any_size" * any_size
    return Case(name, unit, work, _of(unit, shape), model, peer, is_large=batch > 1)


def _convolution(name: str, unit: str, shape: tuple[int, ...], taps: int) -> Case:
    filters = _of(unit, (*[taps] * (len(shape) - 2), shape[-1], shape[-1]))
    rank, is_float = len(shape), unit[0] != "i"

    def model() -> tuple[Any, ...]:
        from jax import lax

        image = (0, rank - 1, *range(1, rank - 1))
        layout = lax.ConvDimensionNumbers(image, (rank - 1, rank - 2, *range(rank - 2)), image)
        conv = partial(
            lax.conv_general_dilated,
            window_strides=(1,) * (rank - 2),
            padding="SAME",
            dimension_numbers=layout,
            preferred_element_type=None if is_float else np.int32,
        )
        (weights,) = filters()
        return (lambda x: conv(x, weights),)

    def peer(torch: Any, x: Any) -> Callable[[], Any]:
        weights = torch.randn(shape[-1], *[taps] * (rank - 2), shape[-1]).to(x).movedim(-1, 1)
        x = x.movedim(-1, 1)
        if rank == 3:  # One axis has no channels-last form, so both forms are tried.
            x, weights = x.unsqueeze(2), weights.unsqueeze(2)
        return partial(getattr(torch, f"conv{x.ndim - 2}d"), x, weights, padding="same")

    work = 2 * math.prod(shape) * shape[-1] * taps ** (rank - 2)
    return Case(f"{name}_{unit}", unit, work, _of(unit, shape), model, peer if is_float else None)


def _matmul(unit: str) -> Case:
    shapes = (16, 512, 512), (16, 512, 512)

    def model() -> tuple[Any, ...]:
        from taria import Tensor

        types = (Tensor[(np.dtype(DTYPES[unit]), "batch", *shape[1:])] for shape in shapes)
        return (lambda a, b: a @ b), *types

    name, inputs = f"matmul_any_batch_{unit}", _of(unit, *shapes)
    return Case(name, unit, 2 * 16 * 512**3, inputs, model, lambda torch, a, b: lambda: a @ b)


def _attention(unit: str) -> Case:
    shape = 1, 8, 4096, 64

    def model() -> tuple[Any, ...]:
        import jax

        def attend(q: Any, k: Any, v: Any) -> Any:
            return jax.nn.softmax(q @ k.swapaxes(-1, -2) / 8, axis=-1) @ v

        return (attend,)

    def peer(torch: Any, *arrays: Any) -> Callable[[], Any]:
        return partial(torch.nn.functional.scaled_dot_product_attention, *arrays)

    return Case(
        f"attention_{unit}", unit, 4 * 8 * 4096**2 * 64, _of(unit, *[shape] * 3), model, peer
    )


def _search() -> Case:
    rows, size, depth = 65536, 1024, 64

    def model() -> tuple[Any, ...]:
        from taria import nearest_codeword

        codebook = _random("f32", size, depth)
        return (lambda x: nearest_codeword(x, codebook),)

    def peer(torch: Any, x: Any) -> Callable[[], Any]:
        codebook = torch.from_numpy(_random("f32", size, depth)).to(x)
        lengths = codebook.square().sum(1)
        return lambda: lengths.addmm(x, codebook.T, alpha=-2).argmin(1)

    return Case(
        "codewords", "bf16", 2 * rows * size * depth, _of("f32", (rows, depth)), model, peer
    )


def _coder(name: str, shape: tuple[int, ...], lane_bytes: int) -> Iterator[Case]:
    def inputs() -> Arrays:
        rng = np.random.default_rng(0)
        indexes = rng.integers(0, len(SCALES), 1_048_583)
        symbols = np.round(rng.standard_normal(indexes.size) * SCALES[indexes])
        return [np.resize(each.astype(np.int32), shape) for each in (symbols, indexes)]

    def model(direction: str) -> tuple[Any, ...]:
        from taria import Tensor, entropy, i32, u8

        tables, is_batch = entropy.GaussianConditional(SCALES).tables, len(shape) > 1
        function = getattr(entropy, direction + "_batch" * is_batch)
        if direction == "encode":
            return (lambda a, b: function(a, b, tables, lane_bytes=lane_bytes),)
        data = Tensor[(u8, *shape[:-1], "2*size")]
        return (lambda a, b: function(a, b, tables)), data, Tensor[(i32, *shape)]

    for direction, source in (("encode", None), ("decode", f"rans_encode{name}")):
        own = partial(model, direction)
        yield Case(
            f"rans_{direction}{name}", "symbols", math.prod(shape), inputs, own, source=source
        )


def all_cases() -> list[Case]:
    kinds = ("analysis", "synthesis")
    return [
        _gemm(),
        *(_transform(kind, unit, 1) for unit in ("f32", "tf32", "bf16", "f16") for kind in kinds),
        *(_transform(kind, unit, 8) for unit in ("f32", "bf16") for kind in kinds),
        *(_transform(kind, "bf16", 1, any_size=True) for kind in kinds),
        *(_convolution("conv_2d", unit, (8, 32, 48, 192), 3) for unit in ("i16", "i8")),
        _convolution("conv_1d", "bf16", (1, 48000, 256), 7),
        _convolution("conv_3d", "bf16", (1, 32, 64, 64, 64), 3),
        *map(_matmul, ("f32", "bf16")),
        *map(_attention, ("f32", "bf16")),
        _search(),
        *_coder("", (1 << 20,), 4096),
        *_coder("_1024_byte_lanes", (1 << 20,), 1024),
        *_coder("_batch", (512, 1 << 18), 4096),
    ]
