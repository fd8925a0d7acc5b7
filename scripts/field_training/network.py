"""A preset's networks in floating point: one for each kind of pass, around a shared one."""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from field_training.distributions import mass
from field_training.recorder import Samples
from taria.codecs._field import _format as fmt
from taria.codecs._field._model._predict import GATE_BITS, ONE

Layers = list[dict[str, Array]]
_BATCH = 256  # Of each kind.
_LEAST_SCALE = 0.25
_LARGEST_WEIGHT = 0x7FFF / 2**fmt.WEIGHT_BITS


def initial(preset: fmt.Preset, rng: np.random.Generator) -> Layers:
    layers = []
    for number, (inputs, outputs) in enumerate(pairwise(preset.widths)):
        spread = 0.7 * inputs**-0.5 if number < len(preset.hidden) else 0.0
        shared = rng.normal(0, spread, (inputs, outputs)).astype(np.float32)
        own, bias = jnp.zeros((fmt.KINDS, inputs, outputs)), jnp.zeros((fmt.KINDS, outputs))
        layers.append({"shared": jnp.asarray(shared), "own": own, "bias": bias})
    return layers


def _kernel(layer: dict[str, Array]) -> Array:
    return jnp.clip(layer["shared"] + 0.3 * layer["own"], -_LARGEST_WEIGHT, _LARGEST_WEIGHT)


def to_integers(name: str, layers: Layers) -> dict[str, Any]:
    arrays = {}
    for number, layer in enumerate(layers):
        # The module shifts its sums down, so half a unit here makes that a rounding.
        kernel, bias = (
            np.asarray(x) * 2**fmt.WEIGHT_BITS for x in (_kernel(layer), layer["bias"] * ONE + 0.5)
        )
        arrays[f"{name}.{number}.kernel"] = np.rint(kernel).astype(np.int16)
        arrays[f"{name}.{number}.bias"] = np.rint(bias).astype(np.int32)
    return arrays


def _bits(layers: Layers, batch: Samples) -> tuple[Array, Array]:
    """By kind: the coder's cost, and a smooth one that also has a gradient for the prediction."""
    x = batch.features / ONE
    for number, layer in enumerate(layers):
        x = (jax.nn.relu(x) if number else x) @ _kernel(layer) + layer["bias"][:, None]
    residual = batch.residuals - (x[..., 2:] * batch.terms).sum(-1) * (ONE / 2**GATE_BITS)
    scale = 2 ** _softly_clipped(batch.levels + x[..., 0], fmt.SMALLEST_OCTAVE, 17)
    shape = _softly_clipped(x[..., 1], -3.5, 3.5)

    def cost(residual: Array, scale: Array, shape: Array) -> Array:
        # Past this scale the difference of two cumulatives would drown in rounding.
        width = jnp.maximum(1, jax.lax.stop_gradient(scale) / 16)
        chance = mass((residual - width / 2) / scale, (residual + width / 2) / scale, shape)
        return jnp.log2(width / (chance + 1e-7)).mean(-1)

    fixed = jax.lax.stop_gradient
    hard = cost(jnp.round(fixed(residual)), scale, shape)
    # A miss that rounds to zero is free here, but the next passes predict from it.
    return hard, hard + cost(residual, fixed(jnp.hypot(scale, _LEAST_SCALE)), fixed(shape))


def _softly_clipped(x: Array, low: float, high: float) -> Array:
    """A value past a limit keeps the gradient that leads back inside."""

    @jax.custom_gradient
    def clip(x: Array) -> Any:
        def backward(g: Array) -> Array:
            return jnp.where((x < low) & (g > 0) | (x > high) & (g < 0), 0, g)

        return jnp.clip(x, low, high), backward

    return clip(x)


def train(
    layers: Layers, samples: Samples, steps: int, rate: float, rng: np.random.Generator
) -> tuple[Layers, float]:
    """The trained layers, and their final cost in bits for a weighted sample."""
    members = [np.flatnonzero(samples.kinds == kind) for kind in range(fmt.KINDS)]
    cumulative = [samples.weights[own].cumsum(dtype=np.float64) for own in members]
    shares = np.array([each[-1] for each in cumulative], np.float32) ** 0.7
    schedule = optax.warmup_cosine_decay_schedule(0, rate, steps // 50, steps)
    decays = [{"shared": False, "own": True, "bias": False}] * len(layers)
    optimizer = optax.chain(
        optax.clip_by_global_norm(0.5), optax.adamw(schedule, weight_decay=0.02, mask=decays)
    )

    def step(carry: Any, batch: Samples) -> Any:
        def loss(layers: Layers) -> tuple[Array, Array]:
            return tuple(each @ shares / shares.sum() for each in _bits(layers, batch)[::-1])  # type: ignore[return-value]

        gradients, bits = jax.grad(loss, has_aux=True)(carry[0])
        updates, state = optimizer.update(gradients, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), bits

    run, carry = jax.jit(lambda *both: jax.lax.scan(step, *both)), (layers, optimizer.init(layers))
    for _ in range(steps // 100):
        chosen = [
            own[
                rng.permutation(np.searchsorted(each, np.sort(rng.random(100 * _BATCH)) * each[-1]))
            ].reshape(100, _BATCH)
            for own, each in zip(members, cumulative, strict=True)
        ]
        carry, bits = run(carry, Samples(*(array[np.stack(chosen, axis=1)] for array in samples)))
    return carry[0], float(bits.mean())
