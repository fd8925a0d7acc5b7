"""From what a user names as a model to a codec that is ready to run.

Shipped models and exported modules need no JAX once they are compiled. A model file does.
"""

import hashlib
import os
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from taria._files import PathLike, read_bytes
from taria._weights import shipped_path
from taria.codecs import _field
from taria.codecs._chunks import FieldArrays
from taria.codecs._grid import Shape
from taria.codecs._learned import LearnedArrays
from taria.codecs._learned._values import Geometry
from taria.codecs._shipped import IMAGE_GEOMETRY, IMAGE_WEIGHTS, SHIPPED, cached_build, model_file
from taria.errors import ArgumentError, ModelError, TargetError, _choices_hint
from taria.runtime import Function, Module, load
from taria.targets import Target
from taria.targets._catalog import in_process_target

ArrayCodec = FieldArrays | LearnedArrays
_Place = str | Path | Target
_FIELD_WEIGHTS_KEY = b'"best.0.kernel"'


@lru_cache(maxsize=16)
def shipped_codec(name: str, place: _Place) -> ArrayCodec:
    target = in_process_target(place, None)
    if name == "field":
        return FieldArrays(_field.FieldCodec(target), _field.model_hash())

    def compile(function: str, tile: Shape) -> Function:
        weights = shipped_path(IMAGE_WEIGHTS)
        return cached_build(model_file(name), weights, target, function, tile)[function]

    return LearnedArrays(_digest(shipped_path(IMAGE_WEIGHTS)), IMAGE_GEOMETRY, compile)


def open_model(model: Any, weights: PathLike | None, place: _Place) -> ArrayCodec:
    if isinstance(model, Module) or hasattr(model, "_entry_points"):
        if weights is not None:
            raise ArgumentError(f"a {type(model).__name__} has its weights already")
        is_module = isinstance(model, Module)
        return _from_module(model, "the module") if is_module else _from_instance(model, place)
    if model is not None and not isinstance(model, str | os.PathLike):
        raise ArgumentError(f"unknown model {model!r}", hint="give a name, path, Module or Codec")
    if weights is None and model in SHIPPED:
        return shipped_codec(model, place)
    path, weights = model_file(model or "field"), None if weights is None else Path(weights)
    if path.suffix.lower() == ".safetensors" and weights is None:
        is_field = _FIELD_WEIGHTS_KEY in read_bytes(path)[: 1 << 12]
        path, weights = model_file("field") if is_field else _source_beside(path), path
    if not path.suffix:
        raise ArgumentError(
            f"unknown model {str(model)!r}",
            hint=f"{_choices_hint(model, SHIPPED)}; or give a model file or an exported module",
        )
    files = (path, path.with_suffix(".safetensors"), weights)
    return _open_file(path.absolute(), weights, place, tuple(map(_version, files)))


def _source_beside(weights: Path) -> Path:
    for suffix in (".py", ".taria"):
        if (path := weights.with_suffix(suffix)).exists():
            return path
    raise ArgumentError(
        f"{weights} holds only weights", hint="give their model file, and them with --weights"
    )


def _version(path: Path | None) -> object:
    """What changes when the file does."""
    status = path.stat() if path and path.is_file() else None
    return status and (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=4)
def _open_file(path: Path, weights: Path | None, place: _Place, versions: object) -> ArrayCodec:
    if path.suffix.lower() not in (".py", ".taria"):
        if weights is not None:
            raise ArgumentError(f"{path} is a module, and has its weights already")
        module = load(path)
        if place != "cpu" and in_process_target(place, None).name != module.target:
            raise TargetError(f"{path} is a module for {module.target}, so it runs only there")
        return _from_module(module, path)
    target = in_process_target(place, None)
    if path == model_file("field") and weights:
        return _from_module(cached_build(path, weights, target), path)

    from taria import pipeline  # These import JAX.
    from taria._weights._choice import choosing
    from taria.dsl import _model_file
    from taria.pipeline import _codec_file

    with choosing(None) as choice, _model_file.open_model(path) as file:
        if "codec" not in vars(file):
            return _from_module(pipeline.compile(path, target=target, weights=weights), path)
        if not (own := _codec_file.weights_of(file, weights)):
            raise ModelError(
                f"{path} has no weights", hint="make them with `taria train`, or give --weights"
            )
        codec = _codec_file.trained_codec(file, own)
    return _from_codec(codec, bytes.fromhex(choice.digest), target)


def _from_instance(codec: Any, place: _Place) -> LearnedArrays:
    import safetensors.numpy
    from flax import nnx

    from taria._weights._modules import weights_of

    digest = hashlib.sha256(safetensors.numpy.save(weights_of(codec))).digest()
    known = _instance_slot(id(codec), digest, place)
    if not known:
        # Holding the codec keeps its id from being reused.
        known += codec, _from_codec(nnx.clone(codec), digest, in_process_target(place, None))
    return known[1]


@lru_cache(maxsize=4)
def _instance_slot(*key: object) -> list[Any]:
    return []


def _from_codec(codec: Any, digest: bytes, target: Target) -> LearnedArrays:
    def compile(function: str, tile: Shape) -> Function:
        from taria import pipeline

        return pipeline.compile(codec._entry_points(tile)[function], target=target)[function]

    return LearnedArrays(digest, Geometry(codec.rank, codec.channels, codec.stride), compile)


def _from_module(module: Module, path: PathLike) -> ArrayCodec:
    digest = bytes.fromhex(module._manifest.weights or module.checksum)
    if {"encode", "decode", "encode_mask", "decode_bytes"} < set(module):
        return FieldArrays(_field.FieldCodec(module), digest)
    tile: Any = None
    if "compress" in module:
        signature = module["compress"].signature
        if (len(signature.inputs), len(signature.outputs)) == (1, 2):
            (tile,) = signature.inputs
    elif "decompress" in module:
        tile = module["decompress"].signature.outputs[0]
    if tile is None or not tile.is_static or len(tile.shape) < 2:
        raise ModelError(
            f"{path} is not a codec",
            hint="it needs `compress`, from [*sizes, channels] to a stream, and `decompress`",
        )
    *sizes, channels = tile.shape
    geometry = Geometry(len(sizes), channels, stride=1)
    return LearnedArrays(digest, geometry, lambda function, _: module[function], tuple(sizes))


@cache
def _digest(path: Path) -> bytes:
    return hashlib.sha256(read_bytes(path)).digest()
