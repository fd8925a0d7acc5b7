"""Convolution with its weights laid out in the order in which a register tile reads them.

Users write `lax.conv_general_dilated`, usually through Flax. The CPU optimizer turns that into
`pack_weights`, which folds at compile time, and `tiled_conv`, which has a kernel.
"""

import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from taria.trace import op


class Axis(NamedTuple):
    """How the window moves along one spatial axis."""

    stride: int
    low: int  # padding
    high: int
    input_dilation: int  # above 1 in a transposed convolution
    kernel_dilation: int

    @property
    def period(self) -> int:
        """Outputs this far apart meet the input with the same taps."""
        return self.input_dilation // math.gcd(self.stride, self.input_dilation)

    @property
    def step(self) -> int:
        """How far apart the inputs are for two outputs that are a period apart."""
        return self.period * self.stride // self.input_dilation


class Tile(NamedTuple):
    """The sums that stay in registers: `pixels` × `vectors` vectors of `lanes` floats.

    `along` says what a vector's lanes hold. Usually "outputs": neighbouring output channels.
    With too few of those, "inputs": input channels, summed across the lanes at the end.
    In a depthwise convolution, "groups".
    """

    pixels: int
    vectors: int
    lanes: int
    along: Literal["outputs", "inputs", "groups"]

    @property
    def outputs(self) -> int:
        """Output channels in a tile."""
        return self.vectors if self.along == "inputs" else self.vectors * self.lanes

    @property
    def inputs(self) -> int:
        """Input channels that one step consumes."""
        return self.lanes if self.along == "inputs" else 1

    def packed_groups(self, groups: int) -> int:
        """How many runs the output channels form, where no tile may straddle two."""
        return 1 if self.along == "groups" else groups


def pack_weights(weights: Array, tile: Tile, groups: int) -> Array:
    """[*taps, inputs, outputs] to [group, block, *taps, step, tile.outputs, tile.inputs]."""
    *taps, inputs, _ = weights.shape
    runs = weights.reshape(*taps, inputs, tile.packed_groups(groups), -1)
    runs = jnp.pad(runs, [(0, 0)] * (runs.ndim - 1) + [(0, -runs.shape[-1] % tile.outputs)])
    split = runs.reshape(
        *taps, inputs // tile.inputs, tile.inputs, runs.shape[-2], -1, tile.outputs
    )
    return jnp.einsum("...sigbo->gb...soi", split)


def _unpack_weights(packed: Array, features: int) -> Array:
    groups, _, *taps, steps, _, inputs = packed.shape
    runs = jnp.einsum("gb...soi->...sigbo", packed).reshape(*taps, steps * inputs, groups, -1)
    return runs[..., : features // groups].reshape(*taps, steps * inputs, features)


def pair_up(x: Array, axis: int) -> Array:
    """Each two i16 along an axis as one i32, the first in its low half."""
    x = jnp.moveaxis(x, axis, -1).astype(jnp.int32)
    pairs = x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2)
    return jnp.moveaxis(pairs[..., 0] & 0xFFFF | pairs[..., 1] << 16, -1, axis)


def _split_pairs(x: Array, axis: int) -> Array:
    x = jnp.moveaxis(x, axis, -1)
    halves = jnp.stack([x << 16 >> 16, x >> 16], axis=-1)
    return jnp.moveaxis(halves.reshape(*x.shape[:-1], 2 * x.shape[-1]), -1, axis)


@op
def tiled_conv(
    x: Array, packed: Array, *, axes: tuple[Axis, ...], groups: int, features: int, tile: Tile
) -> Array:
    """Convolve channels-last `x`, giving `features` channels. `tile` only guides the kernel.

    Integers are pairs of input channels, from `pair_up`.
    """
    weights = _unpack_weights(packed, features)
    if x.dtype == jnp.int32:
        x, weights = _split_pairs(x, -1), _split_pairs(weights, -2)
    channels_last = (0, x.ndim - 1, *range(1, x.ndim - 1))
    taps_first = (x.ndim - 1, x.ndim - 2, *range(x.ndim - 2))
    strides, lows, highs, input_dilations, kernel_dilations = zip(*axes, strict=True)
    return lax.conv_general_dilated(
        x,
        weights,
        strides,
        list(zip(lows, highs, strict=True)),
        input_dilations,
        kernel_dilations,
        lax.ConvDimensionNumbers(channels_last, taps_first, channels_last),
        groups,
    )
