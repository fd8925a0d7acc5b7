"""What Taria needs to know of one version of a codec, with one set of shipped weights."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from taria._container import ChunkCodec
from taria._weights import shipped_hash
from taria.runtime import Module
from taria.targets import Target


@dataclass(frozen=True, kw_only=True, eq=False)
class Registration:
    """New weights for a codec are a registration of their own, as a new version of it is.

    Attributes:
        codec: The codec's `name`, which holds its version.
        model: What users call it, as in `--model field`.
        source: Its model file.
        weights: The name of its shipped weights.
        build: The codec on a target: with the shipped weights, or with those of a file.
        from_module: The codec that runs an exported module, given the hash of its weights. None
            if the module is not of this codec.
        owns: Whether a file of weights, given the names of its arrays, is for `source`.
    """

    codec: str
    model: str
    source: Path
    weights: str
    build: Callable[[Target, Path | None], ChunkCodec]
    from_module: Callable[[Module, bytes], ChunkCodec | None]
    owns: Callable[[Collection[str]], bool] = lambda names: False

    @property
    def digest(self) -> bytes:
        return shipped_hash(self.weights)
