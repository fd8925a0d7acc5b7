"""Ops on each element. Their operands arrive in one dtype."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special

from taria._aten._dtypes import DType, cast, summed_in
from taria._aten._ops._table import promoting, rule, typed

_SAME_NAME = """
    abs acos acosh angle asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor
    ceil copysign cos cosh exp exp2 expm1 floor floor_divide fmax fmin fmod hypot isfinite isinf
    isnan log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum
    minimum reciprocal remainder signbit sin sinh sqrt tan tanh trunc
"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _SAME_NAME.split()},
    "eq": jnp.equal,
    "ne": jnp.not_equal,
    "lt": jnp.less,
    "le": jnp.less_equal,
    "gt": jnp.greater,
    "ge": jnp.greater_equal,
    "neg": jnp.negative,
    "rsqrt": lax.rsqrt,
    "erf": lax.erf,
    "erfc": lax.erfc,
    "erfinv": lax.erf_inv,
    "lgamma": lax.lgamma,
    "digamma": lax.digamma,
    "special_ndtri": special.ndtri,
    "special_log_ndtr": special.log_ndtr,
    "sigmoid": lax.logistic,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "bitwise_left_shift": jnp.left_shift,
    "bitwise_right_shift": jnp.right_shift,
    "__lshift__": jnp.left_shift,
    "__rshift__": jnp.right_shift,
    "_conj": jnp.conj,
    "conj_physical": jnp.conj,
}
for _name, _function in _FUNCTIONS.items():
    promoting(_name)(_function)


def is_number(x: Any, number: float) -> bool:
    return np.ndim(x) == 0 and isinstance(x, np.ndarray | int | float) and bool(x == number)


@promoting("mul")
def times(x: Array, y: Any) -> Array:
    return x if is_number(y, 1) else jnp.multiply(x, y)


@promoting("add")
def _add(x: Array, y: Array, alpha: Any) -> Array:
    return jnp.add(x, times(y, alpha))


@promoting("sub")
def _subtract(x: Array, y: Array, alpha: Any) -> Array:
    return jnp.subtract(x, times(y, alpha))


@promoting("div")
def _divide(x: Array, y: Array, *, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "floor":
        return jnp.floor_divide(x, y)
    if rounding_mode == "trunc" and jnp.issubdtype(x.dtype, jnp.integer):
        return lax.div(*jnp.broadcast_arrays(x, y))
    quotient = x if is_number(y, 1) else jnp.divide(x, y)
    return jnp.trunc(quotient) if rounding_mode else quotient


@promoting("sign")
def _sign(x: Array) -> Array:
    """That of NaN is 0."""
    return x if x.dtype == bool else jnp.where(jnp.isnan(x), 0, jnp.sign(x))


@promoting("pow")
def power(x: Array, y: Any) -> Array:
    if is_number(y, 0.5) or is_number(y, -0.5):
        return lax.sqrt(x) if y > 0 else lax.rsqrt(x)
    whole = next((n for n in range(-2 * (x.dtype.kind == "f"), 9) if is_number(y, n)), None)
    return jnp.power(x, y) if whole is None else lax.integer_pow(x, whole)


@typed("round")
def _round(dtype: DType, x: Array, *, decimals: int = 0) -> Array:
    return jnp.round(cast(x, summed_in(dtype)), decimals)


@promoting("clamp", "hardtanh")
def _clamp(x: Array, low: Any, high: Any) -> Array:
    return jnp.clip(x, low, high)


@typed("where.self")
def _where(dtype: DType, condition: Array, x: Array, y: Array) -> Array:
    return jnp.where(condition, cast(x, dtype), cast(y, dtype))


@promoting("leaky_relu")
def _leaky_relu(x: Array, slope: Any) -> Array:
    return jnp.where(x > 0, x, x * slope)


@promoting("elu")
def _elu(x: Array, alpha: Any, scale: Any, input_scale: Any) -> Array:
    return jnp.where(x > 0, times(x, scale), times(jnp.expm1(times(x, input_scale)), alpha * scale))


@promoting("gelu")
def _gelu(x: Array, *, approximate: str) -> Array:
    if approximate == "tanh":
        return jax.nn.gelu(x, approximate=True)
    return 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5)))


@rule("view_as_real")
def _view_as_real(x: Array) -> Array:
    return jnp.stack([lax.real(x), lax.imag(x)], -1)


@rule("view_as_complex")
def _view_as_complex(x: Array) -> Array:
    return lax.complex(x[..., 0], x[..., 1])


@rule("complex")
def _complex(real: Array, imaginary: Array) -> Array:
    return lax.complex(*jnp.broadcast_arrays(real, imaginary))


@rule("polar")
def _polar(length: Array, angle: Array) -> Array:
    return _complex(length * jnp.cos(angle), length * jnp.sin(angle))
