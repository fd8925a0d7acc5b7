"""The "tiles" algorithm: convolutions and dense layers on a GPU, on tensor cores if it has them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import assert_matches_jax, build, extended, floats, ints, require_device

import taria
from taria import bf16, f16, f32, i8, i16, i32, u8
from taria.dsl._norms import gdn
from taria.optimizers._fusion import _gpu_schedules
from taria.optimizers._fusion._growth import channels_last


def small(*shape, dtype=f32, seed=0):
    """Sums of these are exact in any order."""
    return ints(-3, 4, *shape, dtype=dtype, seed=seed)


def conv(weights, stride=1, padding="SAME", summed=f32, **more):
    rank = weights.ndim

    def layer(x):
        return lax.conv_general_dilated(
            *(x, weights, (stride,) * (rank - 2), padding),
            dimension_numbers=channels_last(rank),
            preferred_element_type=summed,
            **more,
        )

    return layer


def transposed(weights, stride=2, **more):
    sides = weights.shape[:-2]
    padding = [(n // 2, n // 2 + stride - 1) for n in sides]
    return conv(weights, 1, padding, lhs_dilation=(stride,) * len(sides), **more)


def exact_cases(dtype):
    summed = f32 if jnp.issubdtype(dtype, jnp.floating) else i32

    def data(*shape):
        if summed == f32:
            return small(*shape, dtype=dtype)
        return ints(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)

    def product(a, b):
        return jnp.matmul(a, b, preferred_element_type=summed)

    bias, matrix = small(40, dtype=summed), data(70, 37)
    return {
        "strided": (
            lambda x: conv(data(5, 5, 16, 40), 2, summed=summed)(x) + bias,
            data(2, 11, 9, 16),
        ),
        "three_inputs": (conv(data(5, 5, 3, 24), 2, summed=summed), data(1, 13, 10, 3)),
        "transposed": (transposed(data(5, 5, 32, 19), summed=summed), data(1, 5, 7, 32)),
        "three_outputs": (transposed(data(5, 5, 48, 3), summed=summed), data(2, 5, 7, 48)),
        "line": (conv(data(7, 12, 20), summed=summed, rhs_dilation=(3,)), data(3, 50, 12)),
        "sparse_line": (transposed(data(2, 16, 16), 3, summed=summed), data(1, 21, 16)),
        "volume": (conv(data(3, 3, 3, 8, 16), 2, summed=summed), data(1, 5, 6, 7, 8)),
        "dense": (lambda x: product(x, matrix), data(45, 70)),
        "batched": (product, data(3, 21, 48), data(3, 48, 20)),
    }


def assert_tiled(built):
    for name, graph in built.graphs.items():
        assert "algorithm=tiles" in str(graph), name


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        ("cuda", bf16),
        *(extended("cuda", dtype) for dtype in (f32, f16, i8, u8, i16)),
        *(extended("vulkan", dtype) for dtype in (f32, bf16, i16)),
    ],
    ids=str,
)
def test_contractions_of_awkward_sizes_are_exact(target, dtype):
    require_device(target)
    cases = exact_cases(dtype)
    assert_tiled(built := build(cases, target))
    assert_matches_jax(built.module(), cases, tolerance=0)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("target", "dtype", "tolerance"),
    [("cuda", f32, 1e-5), ("cuda", bf16, 2**-7), ("cuda", f16, 2**-10), ("vulkan", f32, 1e-5)],
    ids=str,
)
def test_bias_and_gdn_are_in_the_convolutions_launch(target, dtype, tolerance):
    require_device(target)
    beta, gamma = np.ones(40, dtype), abs(floats(40, 40, dtype=dtype))
    first = conv(small(3, 3, 16, 40, dtype=dtype), 2)

    def layer(inverse):
        return lambda x: gdn(first(x).astype(dtype) + beta, beta, gamma / 64, inverse=inverse)

    cases = {f"gdn_{n}": (layer(bool(n)), small(1, 13, 11, 16, dtype=dtype)) for n in (0, 1)}
    assert_tiled(built := build(cases, target))
    assert_matches_jax(module := built.module(), cases, tolerance)
    assert [len(module[name].dispatches) for name in cases] == [1, 1]


def attention(q, k, v, bias=0.0, mask=True):
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=f32) * 0.25 + bias
    weights = jax.nn.softmax(jnp.where(mask, scores, -1e30), axis=-1).astype(v.dtype)
    return jnp.einsum("bhqk,bhkd->bhqd", weights, v, preferred_element_type=f32)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("target", "dtype", "tolerance"),
    [("cuda", f32, 1e-5), ("cuda", bf16, 1e-2), ("cuda", f16, 1e-3), ("vulkan", f32, 1e-5)],
    ids=str,
)
def test_attention_stores_no_scores(target, dtype, tolerance):
    require_device(target)

    def heads(queries, keys, depth, width):
        sizes = [(queries, depth), (keys, depth), (keys, width)]
        return [floats(1, 2, *each, dtype=dtype, seed=n) for n, each in enumerate(sizes)]

    mask = floats(70, 259) > 0
    mask[3] = False
    cases = {
        "plain": (attention, *heads(64, 256, 32, 32)),
        "ragged": (attention, *heads(70, 259, 21, 13), floats(2, 70, 259), mask),
    }
    module = build(cases, target).module()
    assert_matches_jax(module, cases, tolerance)
    assert [each.name.split("_")[1] for each in module["plain"].dispatches] == ["attend"]


@pytest.mark.extended
def test_a_search_on_tensor_cores_gives_the_exact_searchs_codes(monkeypatch):
    require_device("cuda")
    book, vectors = floats(300, 20), floats(500, 20)
    book[7] = book[200]
    vectors[:100] = (book[:100] + book[100:200]) / 2 + 1e-6 * vectors[:100]  # Nearly ties.
    vectors[100:105] = np.array([np.nan, np.inf, 1e30, 1e-30, 0])[:, None]
    vectors[105] = book[200]
    cases = {
        "constant": (lambda x: taria.nearest_codeword(x, book), vectors),
        "far": (taria.nearest_codeword, vectors + 1000, book + 1000),
    }
    exact = build(cases, "cuda", arch="sm_75").module()
    monkeypatch.setattr(_gpu_schedules, "_MIN_TILED_SEARCH", 0)
    assert_tiled(built := build(cases, "cuda"))
    screened = built.module()
    for name, (_, *arguments) in cases.items():
        np.testing.assert_array_equal(screened[name](*arguments), exact[name](*arguments))
