"""Compiling the model files that ship with Taria, under a key that needs no tracing."""

import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from taria._files import read_bytes
from taria._weights import hash_weights
from taria.runtime import Module
from taria.runtime._cache import cached_module
from taria.targets import Target

MODEL_FILES = Path(__file__).parents[1] / "codecs"
_TOOLS = ("jax", "jaxlib", "flax", "iree-base-compiler", "iree-base-runtime")


def cached_build(
    model: Path,
    weights: Path,
    target: Target,
    functions: Sequence[str],
    sizes: Sequence[int | str] | None = None,
) -> Module:
    """A shipped model file's module, with these functions."""

    def build() -> bytes:
        from taria.pipeline._build import Build  # These import JAX.
        from taria.pipeline._trace import trace_model

        entries = trace_model(model, weights=weights, sizes=sizes, only=functions)
        return bytes(Build(entries, target).module(cached=False))

    digest = hash_weights(read_bytes(weights)).hex()
    return cached_module(
        [model.name, digest, repr((target, functions, sizes)), *_toolchain()], build
    )


@cache
def _toolchain() -> list[str]:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    own = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    return [own, *map(version, _TOOLS)]
