"""Integer layers in sequence, as a module that is saved with the rest of a model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from taria._weights import Weights
from taria._weights._modules import HasIntegers
from taria.errors import ModelError
from taria.exact._layers import Conv, ConvTranspose, Dense, Layer, Lookup, Requantize

_KINDS = {kind.__name__: kind for kind in (Conv, ConvTranspose, Dense, Lookup, Requantize)}


class Network(HasIntegers):
    """Integer layers, one after another. One with no layers holds a place for `taria.nn.load`.

    Args:
        layers: Those of `taria.exact`.
        step: What one unit of the output stands for.
    """

    def __init__(self, layers: Sequence[Layer] = (), *, step: float = 1.0) -> None:
        for layer in layers:
            if type(layer) not in _KINDS.values():
                raise ModelError(
                    f"a Network takes the layers of taria.exact, not a {type(layer).__name__}"
                )
        self.layers = nnx.static(tuple(layers))
        self.step = float(step)

    def __call__(self, x: ArrayLike) -> Array:
        if not self.layers:
            raise ModelError(
                "this exact.Network has no layers yet", hint="use exact.convert, or load it"
            )
        for layer in self.layers:
            x = layer(x)
        return jnp.asarray(x)

    def _integers(self) -> Weights:
        saved = {"step": np.array(self.step)}
        for number, layer in enumerate(self.layers):
            for name in (each.name for each in fields(layer)):  # type: ignore[arg-type]
                value = getattr(layer, name)
                array = (
                    np.frombuffer(value.encode(), np.uint8)
                    if isinstance(value, str)
                    else np.asarray(value)
                )
                saved[f"{number}.{type(layer).__name__}.{name}"] = array
        return saved

    def _restore_integers(self, saved: Weights) -> None:
        step = saved.pop("step")
        settings: defaultdict[tuple[int, str], dict[str, Any]] = defaultdict(dict)
        for key, array in saved.items():
            number, kind, name = key.split(".")
            is_text = name == "padding" and array.ndim == 1
            settings[int(number), kind][name] = array.tobytes().decode() if is_text else array
        layers = [_KINDS[kind](**settings[number, kind]) for number, kind in sorted(settings)]
        self.layers, self.step = nnx.static(tuple(layers)), float(step)
