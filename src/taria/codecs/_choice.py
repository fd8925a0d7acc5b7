"""Which codec takes each array of a file."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from taria._files import PathLike
from taria.codecs import _field, _learned
from taria.codecs._header import Entry, label
from taria.codecs._models import ArrayCodec, open_model, shipped_codec
from taria.errors import StreamError, TargetError
from taria.targets import Target
from taria.targets._catalog import in_process_target

TargetLike = str | PathLike | Target
HASH_BYTES = 8  # Of a model's, in a file.
_SHIPPED_FOR = {_field.NAME: "field", _learned.NAME: "image"}


@dataclass(frozen=True)
class Choice:
    """The model that the user named, if any. None compiles until it is given a chunk."""

    model: Any
    weights: PathLike | None
    target: str | Path | Target

    @classmethod
    def of(
        cls, model: Any, weights: PathLike | None, target: TargetLike, arch: str | None = None
    ) -> "Choice":
        if not isinstance(target, str | os.PathLike | Target):
            raise TargetError(f"unknown target {target!r}", hint="give a name from `taria targets`")
        place = target if isinstance(target, str | Target) else Path(target)
        if arch is not None:  # Without one, each process that codes asks its own device.
            place = in_process_target(place, arch)
        shipped_codec("field", place)  # A wrong target is an error even if no chunk needs it.
        choice = cls(model, weights, place)
        _ = choice.named  # So is a wrong model.
        return choice

    @cached_property
    def named(self) -> ArrayCodec | None:
        is_named = self.model is not None or self.weights is not None
        return open_model(self.model, self.weights, self.target) if is_named else None

    @property
    def may_use_gpu(self) -> bool:
        name = self.target.name if isinstance(self.target, Target) else self.target
        return getattr(self.model, "target", name) != "cpu"

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the model itself, from whichever directory it is in."""

        def anywhere(name: Any) -> Any:
            is_path = isinstance(name, str | os.PathLike) and Path(name).suffix
            return Path(name).absolute() if is_path else name

        return Choice, tuple(map(anywhere, (self.model, self.weights, self.target)))

    @property
    def is_learned(self) -> bool:
        return self.named is not None and self.named.name == _learned.NAME

    def is_shipped(self, entry: Entry) -> bool:
        name = _SHIPPED_FOR.get(entry.codec)
        return bool(name and shipped_codec(name, self.target).digest[:HASH_BYTES] == entry.model)

    def for_writing(self, *, is_lossy: bool) -> ArrayCodec:
        if self.named and (is_lossy or not self.is_learned):
            return self.named
        return shipped_codec("field", self.target)

    def for_reading(self, entry: Entry, file: str) -> ArrayCodec:
        subject = f"{label(entry.name)} in {file}"
        if entry.codec not in _SHIPPED_FOR:
            raise StreamError(
                f"{subject} needs the codec {entry.codec[:40]!r}, which this Taria does not have",
                hint="upgrade Taria",
            )
        # What a learned model cannot take, such as alpha, is kept beside it by the field codec.
        is_beside = self.is_learned and entry.name is not None and not entry.bound
        codec = None if is_beside and entry.codec == _field.NAME else self.named
        chosen = codec or shipped_codec(_SHIPPED_FOR[entry.codec], self.target)
        if (entry.codec, entry.model) != (chosen.name, own := chosen.digest[:HASH_BYTES]):
            raise StreamError(
                f"{subject} needs the model {entry.model[:32].hex()}, "
                f"and {'the given' if codec else 'the shipped'} one is {own.hex()}",
                hint="give those that compressed it, with --model and --weights",
            )
        chosen.check(entry, subject)
        return chosen
