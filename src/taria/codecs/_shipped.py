"""The models that ship with Taria, and compiling them under a key that needs no tracing."""

import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from taria._files import PathLike, read_bytes
from taria.codecs._learned._values import Geometry
from taria.runtime import Module
from taria.runtime._cache import cached_module
from taria.targets import Target

SHIPPED = {"field": "field_model.py", "image": "image_model.py"}
IMAGE_WEIGHTS, IMAGE_GEOMETRY = "image-1", Geometry(rank=2, channels=3, stride=8)
_TOOLS = ("jax", "jaxlib", "flax", "iree-base-compiler", "iree-base-runtime")


def model_file(model: PathLike) -> Path:
    """That of a shipped name, or else the path itself."""
    is_shipped = isinstance(model, str) and model in SHIPPED
    return Path(__file__).with_name(SHIPPED[str(model)]) if is_shipped else Path(model)


def cached_build(
    model: Path,
    weights: Path,
    target: Target,
    function: str | None = None,
    sizes: Sequence[int] | None = None,
) -> Module:
    """A shipped model file's module, with one function or with all."""

    def build() -> bytes:
        from taria.pipeline._build import Build  # These import JAX.
        from taria.pipeline._trace import trace_model

        names = [function] if function else None
        entries = trace_model(model, weights=weights, sizes=sizes, only=names)
        return bytes(Build(entries, target).module(cached=False))

    digest = hashlib.sha256(read_bytes(weights)).hexdigest()
    return cached_module(
        [model.name, digest, repr((target, function, sizes)), *_toolchain()], build
    )


@cache
def _toolchain() -> list[str]:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    own = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    return [own, *map(version, _TOOLS)]
