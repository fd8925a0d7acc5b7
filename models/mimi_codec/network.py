"""The Mimi audio codec in JAX.

Activations are [1, steps, channels]. Every layer is causal, so the same code runs a whole clip
or one piece of a stream: a layer that looks back asks a `History` for the steps before the piece.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import min_dim
from numpy.typing import NDArray

import taria

QUERY_BLOCK = 128  # Queries that share one span of keys.
STEPS_PER_FRAME = 2  # The transformers run at twice the rate of the codes.

Weight = NDArray[np.float32]


class History:
    """What a stream's layers keep of their past inputs, in the order in which they ask for it.

    As a state it is a tuple: the transformer's position, then each layer's steps. A stream starts
    from zeros, which `History()` makes as they are asked for.
    """

    def __init__(self, state: Sequence[Array] = ()) -> None:
        self.position = state[0] if state else jnp.int32(0)
        self._before = iter(state[1:])
        self._after: list[Array] = []

    def prepend(self, x: Array, steps: int, first: Array | None = None) -> Array:
        """`x` after the `steps` before it. At the start of a stream those are `first`, or zeros."""
        past = next(self._before, None)
        if past is None:
            past = jnp.zeros((1, steps, x.shape[2]), x.dtype)
        if first is not None:
            past = jnp.where(self.position == 0, first, past)
        joined = jnp.concatenate([past, x], axis=1)
        self._after.append(joined[:, x.shape[1] :])
        return joined

    def state(self, frames: int) -> tuple[Array, ...]:
        """The state once every layer has seen a piece of that many frames."""
        return (self.position + jnp.int32(STEPS_PER_FRAME * frames), *self._after)


Layer = Callable[[Array, History | None], Array]


@dataclass(frozen=True)
class Conv:
    """A causal convolution. A last stride that the input does not fill is padded with zeros."""

    kernel: Weight  # [taps, inputs, outputs]
    bias: Weight
    stride: int = 1
    dilation: int = 1

    def __call__(self, x: Array, history: History | None) -> Array:
        reach = (len(self.kernel) - 1) * self.dilation + 1 - self.stride
        if history and reach:
            x, reach = history.prepend(x, reach), 0
        padding = (reach, self.stride - 1)
        return _convolve(x, self.kernel, self.stride, padding, self.dilation) + self.bias


@dataclass(frozen=True)
class TransposedConv:
    """A transposed convolution whose kernel is two strides long.

    Each stride of its output depends on two steps of input. So it is a convolution of two taps
    that gives a whole stride as channels, and a stream keeps one step of input for the overlap.
    """

    conv: Conv
    stride: int

    def __call__(self, x: Array, history: History | None) -> Array:
        y = self.conv(x, history)
        return y.reshape(1, y.shape[1] * self.stride, y.shape[2] // self.stride)


@dataclass(frozen=True)
class Residual:
    first: Conv
    second: Conv

    def __call__(self, x: Array, history: History | None) -> Array:
        return x + self.second(elu(self.first(elu(x), history)), history)


@dataclass(frozen=True)
class Downsample:
    """From the transformer's rate to that of the codes. It pads with copies of the end steps."""

    kernel: Weight

    def __call__(self, x: Array, history: History | None) -> Array:
        first, last = x[:, :1], x[:, x.shape[1] - 1 :]
        if history:
            parts = [history.prepend(x, STEPS_PER_FRAME, first), last]
        else:
            parts = [*[first] * STEPS_PER_FRAME, x, last]
        return _convolve(jnp.concatenate(parts, axis=1), self.kernel, STEPS_PER_FRAME, (0, 0))


@dataclass(frozen=True)
class Upsample:
    """Back to the transformer's rate: a `TransposedConv` of each channel by itself."""

    current: Weight  # [STEPS_PER_FRAME, channels]
    previous: Weight

    def __call__(self, x: Array, history: History | None) -> Array:
        _, frames, channels = x.shape
        joined = history.prepend(x, 1) if history else jnp.pad(x, ((0, 0), (1, 0), (0, 0)))
        y = x[:, :, None] * self.current + joined[:, :frames, None] * self.previous
        return y.reshape(1, frames * STEPS_PER_FRAME, channels)


@dataclass(frozen=True)
class LayerNorm:
    scale: Weight
    bias: Weight
    epsilon: float

    def __call__(self, x: Array) -> Array:
        x = x - x.mean(axis=-1, keepdims=True)
        variance = (x * x).mean(axis=-1, keepdims=True)
        return x * lax.rsqrt(variance + self.epsilon) * self.scale + self.bias


@dataclass(frozen=True)
class Attention:
    """Each step attends to itself and the `window - 1` before it, with rotary positions."""

    query: Weight  # [inputs, outputs], as are the next three.
    key: Weight
    value: Weight
    output: Weight
    frequencies: NDArray[np.int32]  # For each pair of a head's channels, in 2^-32 turns a step.
    window: int

    def __call__(self, x: Array, history: History | None) -> Array:
        positions = lax.iota(jnp.int32, x.shape[1]) + (history.position if history else 0)
        angles = _radians(positions[:, None] * self.frequencies)
        queries, keys = _rotate(x @ self.query, angles), _rotate(x @ self.key, angles)
        values, unwritten = x @ self.value, 0
        if history:
            keys, values = (history.prepend(y, self.window - 1) for y in (keys, values))
            unwritten = jnp.maximum(self.window - 1 - history.position, 0)
        return self._attend(queries[0], keys[0], values[0], unwritten)[None] @ self.output

    def _attend(self, queries: Array, keys: Array, values: Array, unwritten: Any) -> Array:
        """The last key is that of the last query, and the first `unwritten` are not yet real.

        Each block of queries meets only the span of keys that its windows cover, so the cost is
        linear in the length. Blocks and spans shrink to fit a short clip.
        """
        (steps, channels), width = queries.shape, 2 * len(self.frequencies)
        blocks, block = (steps + QUERY_BLOCK - 1) // QUERY_BLOCK, min_dim(steps, QUERY_BLOCK)
        span = min_dim(keys.shape[0], self.window - 1 + QUERY_BLOCK)
        past = keys.shape[0] - steps

        starts = lax.iota(jnp.int32, blocks)[:, None] * QUERY_BLOCK
        query_rows = starts + lax.iota(jnp.int32, block)
        key_rows = jnp.maximum(starts + (past + 1 - self.window), 0) + lax.iota(jnp.int32, span)
        ages = query_rows[:, :, None] + past - key_rows[:, None, :]
        visible = (ages >= 0) & (ages < self.window) & (key_rows[:, None, :] >= unwritten)

        def heads(x: Array, rows: Array) -> Array:
            return _rows(x, rows).reshape(*rows.shape, channels // width, width)

        scores = jnp.einsum("bqhd,bkhd->bhqk", heads(queries, query_rows), heads(keys, key_rows))
        scores = jnp.where(visible[:, None], scores / math.sqrt(width), jnp.finfo(jnp.float32).min)
        y = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), heads(values, key_rows))
        return _rows(y.reshape(blocks * block, channels), lax.iota(jnp.int32, steps))


@dataclass(frozen=True)
class TransformerLayer:
    attention_norm: LayerNorm
    attention: Attention
    attention_scale: Weight
    mlp_norm: LayerNorm
    expand: Weight
    contract: Weight
    mlp_scale: Weight

    def __call__(self, x: Array, history: History | None) -> Array:
        x = x + self.attention(self.attention_norm(x), history) * self.attention_scale
        hidden = self.mlp_norm(x) @ self.expand
        gelu = 0.5 * hidden * (1 + lax.erf(hidden * math.sqrt(0.5)))
        return x + (gelu @ self.contract) * self.mlp_scale


@dataclass(frozen=True)
class ResidualQuantizer:
    """Each codebook codes what those before it have left over."""

    project_in: Weight | None
    project_out: Weight | None
    codebooks: Sequence[Weight]

    def encode(self, latents: Array) -> list[Array]:
        residual = latents if self.project_in is None else latents @ self.project_in
        codes = []
        for codebook in self.codebooks:
            codes.append(taria.nearest_codeword(residual, codebook))
            residual = residual - _rows(codebook, codes[-1])
        return codes

    def decode(self, codes: Sequence[Array]) -> Array:
        first, *rest = map(_rows, self.codebooks, codes)
        total = sum(rest, first)
        return total if self.project_out is None else total @ self.project_out


@dataclass(frozen=True)
class Mimi:
    encoder: Sequence[Layer]
    decoder: Sequence[Layer]
    semantic: ResidualQuantizer
    acoustic: ResidualQuantizer
    sample_rate: int
    frame_size: int  # The samples that one frame of codes stands for.

    @property
    def codebooks(self) -> list[Weight]:
        return [*self.semantic.codebooks, *self.acoustic.codebooks]

    def encode(self, audio: Array, history: History | None = None) -> Array:
        """From [samples] to codes [frames, codebooks]."""
        x = audio[None, :, None]
        for layer in self.encoder:
            x = layer(x, history)
        return jnp.stack([*self.semantic.encode(x[0]), *self.acoustic.encode(x[0])], axis=1)

    def decode(self, codes: Array, history: History | None = None) -> Array:
        """From codes [frames, codebooks] to [frames * frame_size]."""
        columns = [codes[:, n] for n in range(len(self.codebooks))]
        x = self.semantic.decode(columns[: len(self.semantic.codebooks)])
        if acoustic := columns[len(self.semantic.codebooks) :]:
            x = x + self.acoustic.decode(acoustic)
        x = x[None]
        for layer in self.decoder:
            x = layer(x, history)
        return x.reshape(x.shape[1])


def _convolve(
    x: Array, kernel: Weight, stride: int, padding: tuple[int, int], dilation: int = 1
) -> Array:
    layouts = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(
        x, kernel, (stride,), (padding,), rhs_dilation=(dilation,), dimension_numbers=layouts
    )


def elu(x: Array, history: History | None = None) -> Array:
    """With `exp`, which costs less than the `expm1` of `jax.nn.elu` and is accurate enough."""
    return jnp.where(x > 0, x, jnp.exp(x) - 1)


def _rows(table: Array | Weight, indices: Array) -> Array:
    """An index outside the table takes the nearest row."""
    return jnp.take(table, indices, axis=0, mode="clip")


def _radians(phases: Array) -> Array:
    """From 2^-32 turns. An integer phase wraps at a whole turn, so a long stream loses nothing.

    It is converted 12 bits at a time, which a model in f16 can also hold.
    """
    coarse, fine = (phases >> 20).astype(jnp.float32), ((phases >> 8) & 4095).astype(jnp.float32)
    return (coarse + fine / 4096) * (math.tau / 4096)


def _rotate(x: Array, angles: Array) -> Array:
    """Turn each head's pairs of channels, one from each half, by angles [steps, pairs]."""
    steps, pairs = angles.shape
    halves = x.reshape(steps, x.shape[2] // (2 * pairs), 2, pairs)
    cos, sin = jnp.cos(angles)[:, None, None], jnp.sin(angles)[:, None, None]
    signs = np.array([[-1], [1]], np.float32)
    return (halves * cos + halves[:, :, ::-1] * signs * sin).reshape(x.shape)
