"""LSTM, GRU and plain recurrent layers. Each is one `lax.scan`, so its length may be any."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from taria._aten._dtypes import cast, widened
from taria._aten._ops._products import linear
from taria._aten._ops._refusals import check_no_dropout
from taria._aten._ops._table import rule

State = Sequence[Array]


def _lstm(from_input: Array, from_state: Array, state: State) -> State:
    admit, keep, candidate, emit = jnp.split(from_input + from_state, 4, -1)
    cell = lax.logistic(keep) * state[1] + lax.logistic(admit) * jnp.tanh(candidate)
    return [lax.logistic(emit) * jnp.tanh(cell), cell]


def _gru(from_input: Array, from_state: Array, state: State) -> State:
    inputs, states = jnp.split(from_input, 3, -1), jnp.split(from_state, 3, -1)
    reset, update = (lax.logistic(inputs[n] + states[n]) for n in (0, 1))
    candidate = jnp.tanh(inputs[2] + reset * states[2])
    return [candidate + update * (state[0] - candidate)]


_CELLS = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda from_input, from_state, state: [jnp.tanh(from_input + from_state)],
    "rnn_relu": lambda from_input, from_state, state: [jax.nn.relu(from_input + from_state)],
}


def _direction(
    cell: str, x: Array, start: State, weights: Sequence[Array], has_biases: bool, reverse: bool
) -> tuple[State, Array]:
    input_weight, state_weight, *rest = weights
    input_bias, state_bias = rest[:2] if has_biases else (None, None)
    projection = rest[2 * has_biases :]
    product = partial(linear, x.dtype)

    def parts(joined: Array) -> State:
        return lax.split(joined, [each.shape[-1] for each in start], 1)

    def step(joined: Array, from_input: Array) -> tuple[Array, Array]:
        state = parts(joined)
        from_state = product(state[0], state_weight, state_bias)
        hidden, *others = _CELLS[cell](from_input, from_state, state)
        hidden = product(hidden, projection[0], None) if projection else hidden
        return jnp.concatenate([hidden, *others], 1), cast(hidden, x.dtype)

    # The input's share of every step is one large product. The loop carries a single array.
    from_inputs, joined = product(x, input_weight, input_bias), jnp.concatenate(start, 1)
    joined, y = lax.scan(step, widened(joined), from_inputs, reverse=reverse)
    return parts(joined), y


@rule("taria::recurrent")
def _recurrent(
    cell: str,
    x: Array,
    states: Any,
    weights: Sequence[Array],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Array]:
    check_no_dropout(dropout * (layers > 1), train)
    states = states if isinstance(states, list) else [states]
    x = jnp.swapaxes(x, 0, 1) if batch_first else x
    directions = 1 + bidirectional
    count, finals = len(weights) // (layers * directions), []
    for layer in range(layers):
        outputs = []
        for n in range(layer * directions, (layer + 1) * directions):
            own, start = weights[n * count : (n + 1) * count], [state[n] for state in states]
            final, y = _direction(cell, x, start, own, has_biases, reverse=n % directions == 1)
            finals.append(final)
            outputs.append(y)
        x = jnp.concatenate(outputs, -1)
    return [jnp.swapaxes(x, 0, 1) if batch_first else x, *map(jnp.stack, zip(*finals, strict=True))]


for _cell in _CELLS:
    rule(f"{_cell}.input")(partial(_recurrent, _cell))
