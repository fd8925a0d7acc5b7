"""Comparing a compiled function with JAX.

Two correct devices round differently, and near a tie that changes a code altogether. So a value
may differ from JAX's by a little, plus as much as JAX's own answer moves when the float inputs
move by a few roundings. A function of integers alone gets no such slack.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from numpy.typing import NDArray

from taria.dsl._entry import Entry
from taria.errors import VerificationError
from taria.runtime import Module, Signature, TensorType
from taria.trace._precision import precision_for

Arrays = Sequence[NDArray[Any]]

# Relative to a result's typical size, by the bytes in the narrowest float.
_TOLERANCE = {2: 2e-2, 4: 1e-4, 8: 1e-10}
_NUDGES = 2


def verify(module: Module, entry: Entry, inputs: Arrays | None = None) -> None:
    """Raise unless the module agrees with JAX, on these inputs or else on random ones."""
    signature = entry.signature
    for arrays in random_inputs(signature) if inputs is None else [inputs]:
        actual = module[signature.name]._call_flat(arrays)
        with precision_for([*signature.inputs, *signature.outputs]):
            problem = disagreement(_reference(entry), arrays, actual)
        if problem:
            raise VerificationError(
                f"{signature.name} on {module.target} differs from JAX: {problem}",
                where=entry.source,
            )


def _reference(entry: Entry) -> Callable[..., Any]:
    run = jax.jit(jaxpr_as_fun(entry.tape))
    if all(type.is_static for type in entry.signature.inputs):
        return run
    # Only an exported function can be called with sizes in place of its symbols.
    return jax.export.export(run)(*entry.tape.in_avals).call


def random_inputs(signature: Signature) -> Iterator[Arrays]:
    """One set from 0 to 1, as scaled data is, and one with both signs."""
    rng = np.random.default_rng(0)

    def draw(type: TensorType, signed: bool) -> NDArray[Any]:
        shape = [size if isinstance(size, int) else 3 + 2 * signed for size in type.shape]
        if jnp.issubdtype(type.dtype, jnp.inexact):
            return (rng.standard_normal(shape) if signed else rng.random(shape)).astype(type.dtype)
        if type.dtype == np.bool_:
            return np.asarray(rng.random(shape) < 0.5)
        low = -128 if signed and type.dtype.kind == "i" else 0
        return rng.integers(low, low + 256 if signed else 8, shape).astype(type.dtype)

    for signed in (False, True):
        yield [draw(type, signed) for type in signature.inputs]


def disagreement(reference: Callable[..., Any], inputs: Arrays, actual: Arrays) -> str | None:
    """How `actual` differs from the flat results of `reference`, or None if it does not."""
    floats = [a for a in (*inputs, *actual) if jnp.issubdtype(a.dtype, jnp.inexact)]
    tolerance = _TOLERANCE[min((jnp.finfo(a.dtype).bits // 8 for a in floats), default=4)]
    expected = list(map(np.asarray, reference(*inputs)))
    nearby: list[Arrays] = []
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if TensorType.of(got) != TensorType.of(wanted):
            return f"result {position} is {TensorType.of(got)}, not {TensorType.of(wanted)}"
        wrong = _mismatches(got, wanted, [], tolerance)
        if wrong.any():
            nearby = nearby or [reference(*nudged) for nudged in _nudged(inputs, tolerance)]
            wrong = _mismatches(got, wanted, [each[position] for each in nearby], tolerance)
        if wrong.any():
            first = tuple(map(int, np.argwhere(wrong)[0]))
            return (
                f"{wrong.sum()} of the {wrong.size} values of result {position} are off; "
                f"at {list(first)} it gives {got[first]}, not {wanted[first]}"
            )
    return None


def _nudged(inputs: Arrays, tolerance: float) -> Iterator[Arrays]:
    """Opposite pairs, so that one of the two crosses any boundary that is close."""
    rng = np.random.default_rng(0)
    for _ in range(_NUDGES):
        noises = [rng.uniform(-tolerance, tolerance, array.shape) / 2 for array in inputs]
        for sign in (1, -1):
            yield [
                np.asarray(array * (1 + sign * noise)).astype(array.dtype)
                if jnp.issubdtype(array.dtype, jnp.inexact)
                else array
                for array, noise in zip(inputs, noises, strict=True)
            ]


def _mismatches(
    got: NDArray[Any], wanted: NDArray[Any], nearby: Arrays, tolerance: float
) -> NDArray[np.bool_]:
    if not jnp.issubdtype(wanted.dtype, jnp.inexact):
        return np.all([got != np.asarray(each) for each in (wanted, *nearby)], axis=0)
    got, wanted, *nearby = (
        np.asarray(each).astype(np.complex128) for each in (got, wanted, *nearby)
    )
    sizes = np.abs(wanted)
    typical = np.median(sizes[np.isfinite(sizes)]) if np.isfinite(sizes).any() else 0
    with np.errstate(invalid="ignore"):
        drift = [np.nan_to_num(np.abs(each - wanted), posinf=0) for each in (wanted, *nearby)]
        slack = tolerance * (sizes + typical) + np.max(drift, axis=0)
        close = (np.abs(got - wanted) <= slack) & np.isfinite(sizes)
    return ~(close | (got == wanted) | (np.isnan(got) & np.isnan(wanted)))
