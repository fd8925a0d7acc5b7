"""The entry points of a Mimi module."""

# ruff: noqa: ANN202 (the sizes of a result are inferred)

import zlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import max_dim

import taria
from mimi_codec.network import History, Mimi
from taria import Tensor, f32, gpu, i32, quant, u8

HEADER_BYTES = 4  # The number of samples, lowest byte first.
_HEADER_SHIFTS = np.arange(HEADER_BYTES, dtype=i32) * 8


class Description(NamedTuple):
    sample_rate: Array
    frame_size: Array
    fingerprint: Array  # The CRC-32 of the first codebook, which tells checkpoints apart.


class Restored(NamedTuple):
    """A result's shape cannot depend on data, so the audio is `audio[:samples]`."""

    audio: Array
    samples: Array


class States(NamedTuple):
    encoder: tuple[Array, ...]
    decoder: tuple[Array, ...]


def entry_points(model: Mimi) -> dict[str, Callable[..., Any]]:
    """By name, for a model file to add to its globals."""
    codebooks, codewords = len(model.codebooks), len(model.codebooks[0])
    frame_bytes = len(quant.pack(np.zeros(codebooks, i32), codewords))
    Audio, Codes = Tensor[f32, "samples"], Tensor[i32, "frames", codebooks]

    def encode_with(audio: Array, history: History) -> tuple[Array, tuple[Array, ...]]:
        codes = model.encode(audio, history)
        return codes, history.state(codes.shape[0])

    def decode_with(codes: Array, history: History) -> tuple[Array, tuple[Array, ...]]:
        return model.decode(codes, history), history.state(codes.shape[0])

    states = States(
        jax.eval_shape(lambda: encode_with(jnp.zeros(model.frame_size, f32), History())[1]),
        jax.eval_shape(lambda: decode_with(jnp.zeros((1, codebooks), i32), History())[1]),
    )
    EncoderState, DecoderState = (tuple(Tensor[x.dtype, *x.shape] for x in xs) for xs in states)

    def encode(audio: Audio):
        return model.encode(audio)

    def decode(codes: Codes):
        return model.decode(codes)

    def pack(codes: Codes):
        """Each frame starts at a byte, so a stream can be cut between any two."""
        return jax.vmap(lambda frame: quant.pack(frame, codewords))(codes)

    def unpack(packets: Tensor[u8, "frames", frame_bytes]):
        return jax.vmap(lambda packet: quant.unpack(packet, (codebooks,), codewords))(packets)

    def compress(audio: Audio):
        header = (jnp.int32(audio.shape[0]) >> _HEADER_SHIFTS) & 255
        return jnp.concatenate([header.astype(u8), pack(encode(audio)).reshape(-1)])

    def decompress(data: Tensor[u8, "size"]) -> Restored:
        """`samples` is 0 if the header and the size of the data disagree."""
        (size,) = data.shape
        frames = max_dim((size - HEADER_BYTES) // frame_bytes, 1)
        starts = HEADER_BYTES + lax.iota(i32, frames)[:, None] * frame_bytes
        packets = jnp.take(data, starts + np.arange(frame_bytes, dtype=i32), mode="clip")
        header = jnp.take(data, np.arange(HEADER_BYTES, dtype=i32), mode="clip").astype(i32)
        samples = (header << _HEADER_SHIFTS).sum()
        expected = HEADER_BYTES + ((samples - 1) // model.frame_size + 1) * frame_bytes
        return Restored(decode(unpack(packets)), jnp.where(expected == size, samples, 0))

    def start() -> States:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), states)

    def encode_stream(audio: Audio, state: EncoderState):
        """Every piece but a stream's last must be a whole number of frames."""
        return encode_with(audio, History(state))

    def decode_stream(codes: Codes, state: DecoderState):
        return decode_with(codes, History(state))

    def describe() -> Description:
        fingerprint = jnp.uint32(zlib.crc32(model.codebooks[0]))
        return Description(jnp.int32(model.sample_rate), jnp.int32(model.frame_size), fingerprint)

    whole = (encode, decode, compress, decompress)
    streaming = (start, encode_stream, decode_stream, pack, unpack)
    return {function.__name__: gpu.kernel(function) for function in (*whole, *streaming, describe)}


def compile_module(
    folder: str | Path | None = None, *, codebooks: int = 8, **options: Any
) -> taria.Module:
    """The module of any checkpoint and number of codebooks. `options` go to `taria.compile`."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "mimi.py")  # Only a model file has several entry points.
        path.write_text(model_file(folder, codebooks=codebooks), encoding="utf-8")
        return taria.compile(path, **options)


def model_file(folder: str | Path | None = None, *, codebooks: int = 8) -> str:
    """The text of a model file like `mimi.py`, for a process that can import this package."""
    model = f"checkpoint.load({folder and str(folder)!r}, codebooks={codebooks!r})"
    imports = "from mimi_codec import checkpoint, module"
    return f"{imports}\nglobals().update(module.entry_points({model}))\n"
