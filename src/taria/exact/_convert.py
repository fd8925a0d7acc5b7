"""Turning trained float layers into integer ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.typing import ArrayLike

from taria.dsl import f32
from taria.errors import ModelError
from taria.exact._layers import (
    LARGEST,
    Conv,
    ConvTranspose,
    Dense,
    Layer,
    Lookup,
    Requantize,
    worst_sums,
)
from taria.exact._network import Network

# Data may go this far beyond the samples before it is clipped.
_HEADROOM = 2
_LARGEST_WEIGHT = 2**15 - 1
_LONGEST_TABLE = 2**17


@dataclass(frozen=True)
class _Grid:
    """Integers within ±`bound`, each standing for a multiple of `step`."""

    bound: int
    step: float


def convert(
    layers: nnx.Sequential | Iterable[Callable[[Any], Any]],
    samples: ArrayLike,
    *,
    bits: int = 12,
    output_bits: int | None = None,
    step: float = 1.0,
) -> Network:
    """An integer network that closely follows a float one.

    Args:
        layers: NNX's `Linear`, `Conv` and `ConvTranspose`, and elementwise functions, which
            become tables. The integers that a function gives, such as table indexes, are kept.
        samples: Typical inputs, which are integers. They set each layer's range.
        bits: The width of the values between layers, from 4 to 16.
        output_bits: That of the last layer's, if it should differ.
        step: What one unit of the input stands for.
    """
    x = np.asarray(samples)
    if not x.size or not np.array_equal(x, np.round(x)) or not np.isfinite(x).all():
        raise ModelError(
            "convert takes samples of the network's input, which must be whole numbers"
        )
    layers = list(layers.layers if isinstance(layers, nnx.Sequential) else layers)
    widths = [*[bits] * (len(layers) - 1), bits if output_bits is None else output_bits]
    for width in {bits, *widths} - set(range(4, 17)):
        raise ModelError(f"bits must be from 4 to 16, not {width!r}")
    grid = _Grid(max(_HEADROOM * int(np.abs(x.astype(float)).max()), 127), step)
    x = x * step
    converted: list[Layer] = []
    with jax.ensure_compile_time_eval():
        for layer, width in zip(layers, widths, strict=False):
            x = np.asarray(layer(jnp.asarray(x, f32)))
            if isinstance(layer, nnx.Linear | nnx.Conv | nnx.ConvTranspose):
                incoming, grid = grid, _grid_for(x, width)
                converted += _linear(layer, incoming, grid)
            else:
                grid = _elementwise(layer, grid, x, width, converted)
    return Network(converted, step=grid.step)


def _grid_for(values: Any, bits: int) -> _Grid:
    largest, bound = float(np.abs(values.astype(float)).max()), 2 ** (bits - 1) - 1
    if not np.isfinite(largest):
        raise ModelError("a layer gives values that are not finite, so it cannot be converted")
    return _Grid(bound, (_HEADROOM * largest or 1.0) / bound)


def _linear(layer: Any, incoming: _Grid, outgoing: _Grid) -> list[Layer]:
    """Each output's weights are scaled by the largest power of two that cannot overflow."""
    kernel = np.asarray(layer.kernel[...], np.float64) * (incoming.step / outgoing.step)
    bias = 0 if layer.bias is None else np.asarray(layer.bias[...], np.float64) / outgoing.step

    def scaled(shift: Any) -> tuple[Any, Any]:
        return np.round(kernel * 2.0**shift), np.round(bias * 2.0**shift)

    shift = np.zeros(kernel.shape[-1], int)
    for candidate in range(1, 31):
        weights, offsets = scaled(candidate)
        is_narrow = np.abs(weights).reshape(-1, len(shift)).max(axis=0) <= _LARGEST_WEIGHT
        shift[is_narrow & (worst_sums(weights, offsets, incoming.bound) <= LARGEST)] = candidate
    weights, offsets = (each.astype(np.int64) for each in scaled(shift))
    requantize = Requantize(shift, low=-outgoing.bound, high=outgoing.bound)
    if isinstance(layer, nnx.Linear):
        return [Dense(weights, offsets, bound=incoming.bound), requantize]
    kind = Conv if isinstance(layer, nnx.Conv) else ConvTranspose
    return [kind(weights, offsets, bound=incoming.bound, **_geometry(layer)), requantize]


def _geometry(layer: Any) -> dict[str, Any]:
    for name in ("input_dilation", "kernel_dilation", "feature_group_count"):
        if (value := getattr(layer, name, None)) is not None and np.any(np.array(value) != 1):
            raise ModelError(f"convert cannot take a convolution with {name} {value}")
    is_named = isinstance(padding := layer.padding, str)
    if layer.mask is not None or getattr(layer, "transpose_kernel", False):
        raise ModelError("convert cannot take a convolution with a mask or a transposed kernel")
    if is_named and padding not in ("SAME", "VALID"):
        raise ModelError(f"convert cannot take a convolution with {padding} padding")
    if not is_named:
        axes = [padding] * (layer.kernel.ndim - 2) if isinstance(padding, int) else padding
        padding = [(each, each) if isinstance(each, int) else each for each in axes]
    return {"strides": layer.strides or 1, "padding": padding}


def _elementwise(
    function: Callable[[Any], Any], grid: _Grid, seen: Any, bits: int, layers: list[Layer]
) -> _Grid:
    """Append its table to `layers`, and return the grid of its results."""
    name = getattr(function, "__name__", type(function).__name__)
    if grid.bound > _LONGEST_TABLE:
        raise ModelError(f"convert cannot tabulate {name} on inputs as large as {grid.bound}")
    inputs = jnp.asarray(np.arange(-grid.bound, grid.bound + 1) * grid.step, f32)
    try:
        table = np.asarray(function(inputs))
        is_elementwise = np.allclose(table[::-3], function(inputs[::-3]), equal_nan=True)
    except (ModelError, TypeError, ValueError):
        is_elementwise = False
    if not is_elementwise or table.shape != inputs.shape:
        raise ModelError(
            f"convert cannot take {name}",
            hint="it takes Linear, Conv, ConvTranspose and elementwise functions",
        )
    if (
        layers
        and isinstance(layers[-1], Requantize)
        and np.array_equal(table, np.maximum(inputs, 0))
    ):
        layers[-1] = replace(layers[-1], low=0)
        return grid
    if table.dtype.kind in "biu":
        grid, table = _Grid(max(int(np.abs(table.astype(int)).max()), 1), 1.0), table.astype(int)
    else:
        grid = _grid_for(seen, bits)
        table = np.round(
            np.nan_to_num(table.astype(float) / grid.step).clip(-grid.bound, grid.bound)
        )
    layers.append(Lookup(table.astype(int), low=-(len(table) // 2)))
    return grid
