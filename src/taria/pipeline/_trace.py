"""From whatever the user names as a model to its traced entry points."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from taria._files import PathLike
from taria.dsl._entry import Entry, trace_entry
from taria.dsl._model_file import open_model
from taria.errors import ModelError

Model = Callable[..., Any] | PathLike


def trace_model(model: Model, examples: Sequence[Any] = (), name: str | None = None) -> list[Entry]:
    if isinstance(model, str | os.PathLike):
        if examples:
            raise ModelError("a model file takes no examples: its annotations give the types")
        with open_model(model) as functions:
            return [trace_entry(function, (), name) for name, function in functions.items()]
    if not callable(model):
        raise ModelError(
            f"a model is a function, an NNX module or a path, not a {type(model).__name__}"
        )
    own_name = getattr(model, "__name__", "")
    return [trace_entry(model, examples, name or (own_name if own_name.isidentifier() else "main"))]
