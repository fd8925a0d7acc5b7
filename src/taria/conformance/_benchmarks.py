"""The work that a GPU check times."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jax import lax
from numpy.typing import NDArray

from taria.conformance._case import Case
from taria.dsl import bf16, f32, gpu, i8, i32, nearest_codeword
from taria.entropy import Decoded, GaussianConditional, Stream, decode_batch, encode_batch
from taria.models import NeuralEncoder
from taria.quant import VectorQuantizer


def _repeating(*shape: int) -> NDArray[Any]:
    """Random numbers with a short period, which take no room in a bundle."""
    return np.resize(np.random.default_rng(shape).random(1021, f32), shape)


@gpu.kernel(block_size=256, shared_mem="32kb")
def _compress_chunk(chunk: Any) -> Any:
    return VectorQuantizer.apply(NeuralEncoder.encode(chunk))


@gpu.kernel(block_size=256, shared_mem="32kb")
def _decompress_chunk(codes: Any) -> Any:
    return NeuralEncoder.decode(VectorQuantizer.lookup(codes))


# Both have PyTorch's padding.
def _downsample(x: Any, w: Any) -> Any:
    return lax.conv_general_dilated(
        x, w, (2, 2), [(2, 2)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _upsample(x: Any, w: Any) -> Any:
    return lax.conv_transpose(x, w, (2, 2), [(2, 3)] * 2)


def _encode(symbols: Any, indexes: Any) -> Stream:
    return GaussianConditional().encode(symbols, indexes)


def _round_trip(symbols: Any, indexes: Any) -> Decoded:
    return GaussianConditional().decode(_encode(symbols, indexes).data, indexes)


def _batch_round_trip(symbols: Any, indexes: Any) -> Decoded:
    tables = GaussianConditional().tables
    return decode_batch(encode_batch(symbols, indexes, tables).data, indexes, tables)


def benchmark_cases() -> Iterator[Case]:
    image, filters = _repeating(1, 64, 96, 128), _repeating(5, 5, 128, 128) - 0.5
    codes = (_repeating(32, 32) * 256 - 128).astype(i8)
    indexes = (_repeating(1 << 18) * 64).astype(i32)
    symbols = ((_repeating(1 << 18, 1).ravel() - 0.5) * 1.1**indexes).astype(i32)
    for name, function, *arguments in [
        ("compress_chunk_1024x1024", _compress_chunk, _repeating(1024, 1024)),
        ("decompress_chunk_1024x1024", _decompress_chunk, codes),
        ("conv_5x5_128_at_96x64", _downsample, image, filters),
        ("conv_5x5_128_at_96x64_bf16", _downsample, image.astype(bf16), filters.astype(bf16)),
        ("conv_transposed_5x5_128_at_24x16", _upsample, _repeating(1, 16, 24, 128), filters),
        ("codewords_16384_of_256x32", nearest_codeword, _repeating(16384, 32), _repeating(256, 32)),
        ("rans_encode_262144", _encode, symbols, indexes),
        ("rans_round_trip_262144", _round_trip, symbols, indexes),
        (
            "rans_round_trip_16_of_16384",
            _batch_round_trip,
            *(x.reshape(16, -1) for x in (symbols, indexes)),
        ),
    ]:
        yield Case(name, function, arguments, timed=True)  # type: ignore[arg-type]
