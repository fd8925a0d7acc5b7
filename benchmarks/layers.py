"""Time single layers that general compilers find hard, beside PyTorch and ONNX Runtime.

    python benchmarks/layers.py [LAYER ...] [--cores 1 2] [--rounds 9] [--arch x86-64-v3]

Each library gets its input in the layout that suits it: channels last for Taria, first for ONNX
Runtime, and the faster of the two for PyTorch. The last table is Taria's int8 beside its own f32.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import peers
import torch
from jax import lax
from numpy.typing import NDArray

import taria


class Conv(NamedTuple):
    """It keeps its sizes and its number of channels."""

    sizes: tuple[int, ...]
    channels: int
    taps: int
    groups: int = 1
    dilation: int = 1


ATTENTIONS = {"attention": (1, 4096, 512), "attention-heads": (8, 4096, 64)}  # Heads, tokens, width
CONVS = {
    "depthwise": Conv((128, 128), 128, 7, groups=128),
    "grouped": Conv((64, 64), 256, 3, groups=32),
    "dilated": Conv((64, 64), 128, 3, dilation=4),
    "dilated-1d": Conv((24_000,), 128, 7, dilation=9),
}
INT8_CONVS = {"int8": Conv((64, 64), 64, 3), "int8-wide": Conv((32, 32), 256, 3)}
LAYERS = [*ATTENTIONS, *CONVS, *INT8_CONVS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("layers", nargs="*", metavar="LAYER", help=f"default: {', '.join(LAYERS)}")
    parser.add_argument("--cores", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--arch", default="host", help="for Taria; the peers always use the host's")
    options = parser.parse_args()
    for unknown in set(options.layers) - set(LAYERS):
        parser.error(f"there is no layer {unknown!r}")
    for columns, rows, known in (
        (peers.COLUMNS, float_rows, [*ATTENTIONS, *CONVS]),
        ("int8 | f32 | Lead | Worst round", int8_rows, INT8_CONVS),
    ):
        if names := [name for name in options.layers or LAYERS if name in known]:
            peers.print_heading(f"Layer | Cores | {columns}")
            for cores in options.cores:
                peers.print_rows(cores, rows, names, options.rounds, options.arch)


def float_rows(names: list[str], rounds: int, arch: str) -> peers.Rows:
    for name in names:
        if name in CONVS:
            ours, twin, inputs = conv_pair(CONVS[name], arch)
        else:
            ours, twin, inputs = attention_pair(ATTENTIONS[name], arch)
        layouts = [False, True] if isinstance(twin, torch.nn.Conv2d) else [False]
        pytorch = [peers.pytorch(twin, *inputs, channels_last=last) for last in layouts]
        with tempfile.TemporaryDirectory() as directory:
            peers.export_onnx(twin, *inputs, path=(path := Path(directory, "layer.onnx")))
            onnx = peers.onnx_runtime(path, *inputs)
        yield name, *peers.contest(ours, pytorch, onnx, rounds, tolerance=1e-4)


Pair = tuple[peers.Run, torch.nn.Module, list[NDArray[Any]]]  # Taria's, PyTorch's and its inputs.


class Attention(torch.nn.Module):
    def forward(self, *qkv: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(*qkv)


def attention_pair(shape: tuple[int, int, int], arch: str) -> Pair:
    def attend(queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
        return jax.nn.softmax(queries @ keys.mT / math.sqrt(shape[-1])) @ values

    inputs = list(np.random.default_rng(0).standard_normal((3, 1, *shape), np.float32))
    return _compiled(attend, *inputs, arch=arch), Attention(), inputs


def conv_pair(conv: Conv, arch: str) -> Pair:
    torch.manual_seed(0)
    kind, channels = getattr(torch.nn, f"Conv{len(conv.sizes)}d"), conv.channels
    padding = conv.taps // 2 * conv.dilation
    twin = kind(channels, channels, conv.taps, 1, padding, conv.dilation, conv.groups).eval()
    weights, bias = twin.weight.detach().numpy(), twin.bias.detach().numpy()
    x = torch.randn(1, channels, *conv.sizes).numpy()
    run = _compiled(lambda x: _convolve(x, weights, conv) + bias, np.moveaxis(x, 1, -1), arch=arch)
    return lambda: np.moveaxis(run(), -1, 1), twin, [x]


def int8_rows(names: list[str], rounds: int, arch: str) -> peers.Rows:
    """i8 operands with i32 sums, over their whole range."""
    for name in names:
        conv, draw = INT8_CONVS[name], partial(np.random.default_rng(0).integers, -128, 128)
        x = draw((1, *conv.sizes, conv.channels))
        weights = draw((conv.channels, conv.channels, conv.taps, conv.taps))
        int8, f32 = (
            _compiled(
                partial(_convolve, weights=weights.astype(t), conv=conv), x.astype(t), arch=arch
            )
            for t in (np.int8, np.float32)
        )
        exact = np.asarray(_convolve(x.astype(np.int8), weights.astype(np.int8), conv))
        peers.check({"XLA": exact, "int8": int8()}, 0)
        peers.check({"f32": f32(), "XLA": exact}, 1e-4)
        times = narrow, wide = peers.take_turns([int8, f32], rounds)
        lead = f"**{np.median(wide) / np.median(narrow):.2f}×**"
        yield name, *map(peers.milliseconds, times), lead, f"{(wide / narrow).min():.2f}×"


def _convolve(x: Any, weights: NDArray[Any], conv: Conv) -> jax.Array:
    """`x` has its channels last, and `weights` are in PyTorch's layout."""
    rank = len(conv.sizes)
    axes = "HW"[:rank]
    return lax.conv_general_dilated(
        x,
        np.ascontiguousarray(np.moveaxis(weights, (0, 1), (-1, -2))),
        (1,) * rank,
        "SAME",
        rhs_dilation=(conv.dilation,) * rank,
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
        feature_group_count=conv.groups,
        preferred_element_type=jnp.int32 if x.dtype == np.int8 else None,
    )


def _compiled(function: Callable[..., Any], *inputs: NDArray[Any], arch: str) -> peers.Run:
    arrays = list(map(np.ascontiguousarray, inputs))
    return partial(taria.compile(function, *arrays, arch=arch), *arrays)


if __name__ == "__main__":
    main()
