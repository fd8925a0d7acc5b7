"""The ops that a module cannot hold, and why."""

from typing import Any

from taria._aten._ops._table import rule
from taria.errors import SourceLine, UnsupportedError

_EVAL_HINT = "call .eval() on the model"
_RANDOM = (
    "it draws random numbers, and a module has no generator",
    f"{_EVAL_HINT}, or pass the noise as an argument",
)
_BY_VALUES = (
    "the shape of its result depends on the values of its input",
    "keep the shape fixed, as torch.where(mask, a, b) does",
)
_TRAINING = ("it updates the running statistics of a batch norm", _EVAL_HINT)
_STORAGE = ("it depends on how a tensor lies in memory", "use views, slices or unfold")

REFUSALS = {
    **dict.fromkeys(("rand", "randn", "randperm", "rand_like", "randn_like"), _RANDOM),
    **dict.fromkeys(("randint", "randint_like", "normal", "normal_functional"), _RANDOM),
    **dict.fromkeys(("uniform", "bernoulli", "multinomial", "exponential"), _RANDOM),
    **dict.fromkeys(("nonzero", "masked_select", "_unique2", "unique_dim"), _BY_VALUES),
    **dict.fromkeys(("_native_batch_norm_legit", "_native_batch_norm_legit_functional"), _TRAINING),
    **dict.fromkeys(("resize_", "resize"), _STORAGE),
}


def refusal(op: Any) -> UnsupportedError:
    name = getattr(op, "__name__", str(op))
    reason, hint = REFUSALS.get(name.partition(".")[0], (None, None))
    full_name = f"{op.namespace}.{name}" if hasattr(op, "namespace") else name
    return UnsupportedError(
        f"PyTorch's {full_name} is not supported" + (f": {reason}" if reason else ""),
        hint=hint or "write this step with other ops, or in JAX beside taria.from_torch",
    )


def kept_state(name: str, where: SourceLine | None = None) -> UnsupportedError:
    return UnsupportedError(
        f"the model changes its own {name}, and a module keeps no state",
        where=where,
        hint=f"{_EVAL_HINT}, or take the state as an argument and return the new one",
    )


def check_no_dropout(probability: float, train: bool | None = True) -> None:
    if probability and train is not False:
        raise UnsupportedError("the model applies dropout, as in training", hint=_EVAL_HINT)


@rule("native_dropout")
def _dropout(x: Any, probability: float, train: bool | None) -> tuple[Any, Any]:
    check_no_dropout(probability, train)
    return x, (x == x) | (x != x)
