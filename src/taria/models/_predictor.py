"""The networks that predict one group of channels from its context, in floats or in integers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from flax import nnx
from jax import Array

from taria import exact, nn

# In integers, latents, their means and the logs of their scales are all multiples of this step.
FRACTION_BITS = 6
STEP = 2.0**-FRACTION_BITS
# Wider latents would leave too few of an accumulator's 31 bits for the weights.
_CONTEXT_BITS = 14
_NETWORKS = "channel", "spatial", "aggregation"

Inputs = dict[str, list[Array]]


class Predictor(nnx.Module):
    """ELIC's three networks. Each gives two outputs for each channel of the group.

    Args:
        channel: It sees all earlier groups. The first group has None.
        spatial: It sees the group's anchors, with zeros between them.
        aggregation: From the side latents' features, then those two, to log scales and means.
    """

    def __init__(self, channel: Any, spatial: Any, aggregation: Any) -> None:
        self.channel, self.spatial, self.aggregation = channel, spatial, aggregation

    @classmethod
    def random(
        cls, features: int, earlier: int, own: int, width: int, rank: int, rngs: nnx.Rngs
    ) -> Self:
        """For a group of `own` channels that follows `earlier` ones."""

        def convolutions(widths: Sequence[int], sizes: Sequence[int]) -> nnx.Sequential:
            layers: list[Any] = []
            for channels, size in zip(pairwise(widths), sizes, strict=True):
                layers += nnx.relu, nn.Conv(*channels, rank=rank, size=size, rngs=rngs)
            return nnx.Sequential(*layers[1:])

        gathered = features + 2 * own * (2 if earlier else 1)
        aggregation = convolutions([gathered, width, width, 2 * own], [1, 1, 1])
        # Wild first predictions would swamp the gradients of the transforms.
        last: Any = aggregation.layers[-1]
        last.kernel.set_value(last.kernel[...] / 10)
        channel = convolutions([earlier, width, 2 * own], [5, 3]) if earlier else None
        return cls(channel, convolutions([own, 2 * own], [5]), aggregation)

    def placeholder(self) -> "Predictor":
        """It holds the place of `converted`, for `taria.nn.load`."""
        channel = None if self.channel is None else exact.Network()
        return Predictor(channel, exact.Network(), exact.Network())

    def recorder(self) -> tuple["Predictor", Inputs]:
        """One that acts the same, and the lists in which it keeps each network's inputs."""
        inputs: Inputs = {name: [] for name in _NETWORKS}

        def recording(name: str) -> Any:
            def call(x: Array) -> Array:
                inputs[name].append(x)
                return getattr(self, name)(x)

            return call

        return Predictor(*map(recording, _NETWORKS)), inputs

    def converted(self, inputs: Inputs, features_step: float) -> "Predictor":
        """The integer copy. Its ranges are set by what a `recorder` saw."""

        def convert(name: str, step: Any, **options: Any) -> exact.Network:
            samples = np.rint(np.concatenate(inputs[name]) / step)
            return exact.convert(getattr(self, name), samples, step=step, **options)

        channel = None
        if self.channel is not None:
            channel = convert("channel", STEP, input_bits=_CONTEXT_BITS)
        spatial = convert("spatial", STEP, input_bits=_CONTEXT_BITS)
        # The aggregation's weights absorb the three steps, so nothing is rescaled at run time.
        contexts = [each.step for each in (channel, spatial) if each is not None]
        steps = np.repeat(contexts, self.spatial.layers[-1].out_features)
        features = np.full(self.aggregation.layers[0].in_features - len(steps), features_step)
        steps = np.concatenate([features, steps])
        return Predictor(channel, spatial, convert("aggregation", steps, output_step=STEP))
