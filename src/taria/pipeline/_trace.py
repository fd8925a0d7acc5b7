"""From whatever the user names as a model to its traced entry points."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from taria._files import PathLike
from taria._weights._choice import choosing
from taria.dsl._entry import Entry, trace_entry
from taria.dsl._model_file import entry_points, open_model
from taria.errors import ArgumentError, ModelError, UntrainedWarning, _choices_hint
from taria.trace._forks import check_not_forked

Model = Callable[..., Any] | PathLike


def trace_model(
    model: Model,
    examples: Sequence[Any] = (),
    name: str | None = None,
    *,
    weights: PathLike | None = None,
    sizes: Sequence[int | str] | None = None,
    only: Sequence[str] | None = None,
) -> list[Entry]:
    """`weights` stand for those that a model file loads. `sizes` are those of a codec's input."""
    if isinstance(model, str | os.PathLike):
        if examples:
            raise ModelError("a model file takes no examples: its annotations give the types")
        check_not_forked()
        with choosing(weights) as choice, open_model(model) as file:
            functions = _functions(file, model, weights, sizes)
            for unknown in set(only or ()) - set(functions):
                raise ArgumentError(
                    f"the model has no entry point {unknown!r}",
                    hint=_choices_hint(unknown, functions),
                )
            names = [name for name in functions if not only or name in only]
            entries = [trace_entry(functions[name], (), name) for name in names]
        if weights is not None and not choice.hashes:
            raise ModelError(
                f"{model} loads no weights, so {weights} has no use",
                hint="define `codec`, or load weights with taria.nn.load",
            )
        return [replace(entry, weights=choice.digest) for entry in entries]
    if weights is not None or sizes is not None:
        raise ModelError("weights and sizes are for a model file")
    if not callable(model):
        raise ModelError(
            f"a model is a function, an NNX module or a path, not a {type(model).__name__}"
        )
    own_name = getattr(model, "__name__", "")
    return [trace_entry(model, examples, name or (own_name if own_name.isidentifier() else "main"))]


def _functions(
    file: ModuleType, path: PathLike, weights: PathLike | None, sizes: Sequence[int | str] | None
) -> dict[str, Callable[..., Any]]:
    if functions := entry_points(file):
        if sizes is not None:
            raise ModelError(f"the entry points of {path} have shapes of their own")
        return functions
    if "codec" not in vars(file):
        raise ModelError(
            f"{path} has no entry point", hint="mark a function with @gpu.kernel, or define `codec`"
        )
    from taria.pipeline import _codec_file  # Other models are spared the import of Flax.

    if weights := _codec_file.weights_of(file, weights):
        return _codec_file.trained_codec(file, weights)._entry_points(sizes)
    warnings.warn(UntrainedWarning(f"{path} has no weights, so it gets random ones"), stacklevel=4)
    return _codec_file.untrained_codec(file)._entry_points(sizes)
