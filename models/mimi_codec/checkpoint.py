"""Reading Mimi from a checkpoint in the layout of `transformers`, without PyTorch.

Weights are rearranged here, once, so that all entry points share the same arrays.
"""

import json
import math
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from mimi_codec import network
from mimi_codec.network import STEPS_PER_FRAME, Conv, Layer, Mimi, Weight
from taria.errors import ArgumentError, FileError, MissingExtraError, ModelError

REPOSITORY = "kyutai/mimi"
REVISION = "89091b3e466eb6a9d11e537bf26b144f194978f7"  # Stored codes depend on these weights.
_MIN_USAGE = 1e-5  # A codeword is a sum of vectors over their count, which may be zero.

# Settings that `transformers` lets vary, and the only values that are written out here.
_FIXED_SETTINGS = {
    "model_type": "mimi",
    "audio_channels": 1,
    "attention_bias": False,
    "hidden_act": "gelu",
    "pad_mode": "constant",
    "rope_type": "default",
    "trim_right_ratio": 1.0,
    "use_causal_conv": True,
    "use_conv_shortcut": False,
}


def load(folder: str | Path | None = None, *, codebooks: int = 8) -> Mimi:
    """Mimi with its first `codebooks`, from Hugging Face or from what `save_pretrained` wrote."""
    config_path, weights_path = locate("config.json", folder), locate("model.safetensors", folder)
    try:
        config = _config(config_path)
        fewest, most = config.num_semantic_quantizers, config.num_quantizers
        if not (isinstance(codebooks, int) and fewest <= codebooks <= most):
            raise ArgumentError(f"Mimi takes from {fewest} to {most} codebooks, not {codebooks!r}")
        with safe_open(weights_path, "numpy") as tensors:
            return _Reader(config, tensors).model(codebooks)
    except (AttributeError, OSError, SafetensorError, TypeError, ValueError) as error:
        raise FileError(f"{config_path.parent} is no checkpoint of Mimi: {error}") from None


def locate(name: str, folder: str | Path | None = None) -> Path:
    """One file of the checkpoint. Without a folder it is downloaded, once."""
    if folder is not None:
        return Path(folder, name)
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise MissingExtraError(
            f"fetching {REPOSITORY} needs huggingface_hub", hint="pip install huggingface_hub"
        ) from None
    try:
        return Path(hf_hub_download(REPOSITORY, name, revision=REVISION))
    except OSError as error:
        raise FileError(
            f"cannot fetch {name} of {REPOSITORY}: {error}",
            hint="without a network, name a folder with config.json and model.safetensors",
        ) from None


def _config(path: Path) -> SimpleNamespace:
    stored = json.loads(path.read_text())
    # Older files leave out the number of codebooks, and have the rotary settings at the top.
    config = {"num_quantizers": 32, **stored, **(stored.get("rope_parameters") or {})}
    for name, value in {**_FIXED_SETTINGS, "upsample_groups": config.get("hidden_size")}.items():
        if config.get(name, value) != value:
            raise ModelError(f"{path} has {name} = {config[name]!r}, but only {value!r} is built")
    return SimpleNamespace(**config)


class _Reader:
    def __init__(self, config: SimpleNamespace, tensors: Any) -> None:
        self.config, self.tensors = config, tensors

    def model(self, codebooks: int) -> Mimi:
        config, semantic = self.config, self.config.num_semantic_quantizers
        downsample = network.Downsample(self.transposed("downsample.conv.weight"))
        upsample = self.transposed("upsample.conv.weight").reshape(2, STEPS_PER_FRAME, -1)
        return Mimi(
            encoder=[*self.encoder(), *self.transformer("encoder"), downsample],
            decoder=[network.Upsample(*upsample), *self.transformer("decoder"), *self.decoder()],
            semantic=self.quantizer("semantic", semantic),
            acoustic=self.quantizer("acoustic", codebooks - semantic),
            sample_rate=config.sampling_rate,
            frame_size=STEPS_PER_FRAME * math.prod(config.upsampling_ratios),
        )

    def encoder(self) -> Iterator[Layer]:
        names = (f"encoder.layers.{n}" for n in count())
        yield self.conv(next(names))
        for ratio in reversed(self.config.upsampling_ratios):
            yield from self.residuals(names)
            yield self.activation(names)
            yield self.conv(next(names), stride=ratio)
        yield self.activation(names)
        yield self.conv(next(names))

    def decoder(self) -> Iterator[Layer]:
        names = (f"decoder.layers.{n}" for n in count())
        yield self.conv(next(names))
        for ratio in self.config.upsampling_ratios:
            yield self.activation(names)
            yield self.transposed_conv(next(names), ratio)
            yield from self.residuals(names)
        yield self.activation(names)
        yield self.conv(next(names))

    def activation(self, names: Iterator[str]) -> Layer:
        next(names)  # It has no weights, but it takes a number.
        return network.elu

    def residuals(self, names: Iterator[str]) -> Iterator[Layer]:
        for depth in range(self.config.num_residual_layers):
            name, dilation = next(names), self.config.dilation_growth_rate**depth
            first = self.conv(f"{name}.block.1", dilation=dilation)
            yield network.Residual(first, self.conv(f"{name}.block.3"))

    def conv(self, name: str, stride: int = 1, dilation: int = 1) -> Conv:
        kernel, bias = self.transposed(f"{name}.conv.weight"), self.read(f"{name}.conv.bias")
        return Conv(kernel, bias, stride, dilation)

    def transposed_conv(self, name: str, stride: int) -> Layer:
        weight, bias = self.read(f"{name}.conv.weight"), self.read(f"{name}.conv.bias")
        inputs, outputs, _ = weight.shape
        # The kernel's second half falls on the next stride, so it is the previous step's tap.
        taps = weight.reshape(inputs, outputs, 2, stride).transpose(2, 0, 3, 1)[::-1]
        kernel = np.ascontiguousarray(taps).reshape(2, inputs, stride * outputs)
        return network.TransposedConv(Conv(kernel, np.tile(bias, stride)), stride)

    def transformer(self, side: str) -> Iterator[Layer]:
        for n in range(self.config.num_hidden_layers):
            name = f"{side}_transformer.layers.{n}"
            yield network.TransformerLayer(
                attention_norm=self.norm(f"{name}.input_layernorm"),
                attention=self.attention(f"{name}.self_attn"),
                attention_scale=self.read(f"{name}.self_attn_layer_scale.scale"),
                mlp_norm=self.norm(f"{name}.post_attention_layernorm"),
                expand=self.transposed(f"{name}.mlp.fc1.weight"),
                contract=self.transposed(f"{name}.mlp.fc2.weight"),
                mlp_scale=self.read(f"{name}.mlp_layer_scale.scale"),
            )

    def norm(self, name: str) -> network.LayerNorm:
        scale, bias = self.read(f"{name}.weight"), self.read(f"{name}.bias")
        return network.LayerNorm(scale, bias, self.config.norm_eps)

    def attention(self, name: str) -> network.Attention:
        config, width = self.config, self.config.head_dim
        query, key, value, output = (self.transposed(f"{name}.{x}_proj.weight") for x in "qkvo")
        if (sharing := config.num_attention_heads // config.num_key_value_heads) > 1:
            key, value = (
                x.reshape(len(x), -1, width).repeat(sharing, axis=1).reshape(query.shape)
                for x in (key, value)
            )
        turns = config.rope_theta ** -(np.arange(0, width, 2) / width) / math.tau
        frequencies = np.round(turns * 2**32).astype(np.int32)
        return network.Attention(query, key, value, output, frequencies, config.sliding_window)

    def quantizer(self, kind: str, codebooks: int) -> network.ResidualQuantizer:
        name = f"quantizer.{kind}_residual_vector_quantizer"
        is_projected = self.config.vector_quantization_hidden_dimension != self.config.hidden_size
        project_in, project_out = (
            self.transposed(f"{name}.{end}_proj.weight")[0] if is_projected else None
            for end in ("input", "output")
        )
        tables = [self.codebook(f"{name}.layers.{n}.codebook") for n in range(codebooks)]
        return network.ResidualQuantizer(project_in, project_out, tables)

    def codebook(self, name: str) -> Weight:
        usage = np.maximum(self.read(f"{name}.cluster_usage"), _MIN_USAGE)
        return self.read(f"{name}.embed_sum") / usage[:, None]

    def transposed(self, name: str) -> Weight:
        """From PyTorch's [outputs, inputs, taps] to [taps, inputs, outputs]; taps are optional."""
        return np.ascontiguousarray(self.read(name).T)

    def read(self, name: str) -> Weight:
        return self.tensors.get_tensor(name).astype(np.float32, copy=False)
