"""`In` and `Out`: a kernel's annotations, which check its inputs and give its outputs' types."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from taria._sizes import evaluate_size
from taria.dsl._lang._memory import Ref
from taria.dsl._lang._types import Type
from taria.dsl._tensor import Tensor
from taria.errors import KernelError
from taria.runtime import TensorType


@dataclass(frozen=True)
class _Declared:
    type: TensorType
    is_output: bool


def _declare(key: Any, *, is_output: bool) -> _Declared:
    dtype, *sizes = key if isinstance(key, tuple) else (key,)
    dtype = dtype.dtype if isinstance(dtype, Type) else dtype
    return _Declared(Tensor.__class_getitem__((dtype, *sizes)), is_output)


class In(Ref):
    """An input's annotation: `In[f32, "rows", 64]`. A name stands for any size."""

    def __class_getitem__(cls, key: Any) -> Any:
        return _declare(key, is_output=False)


class Out(Ref):
    """An output's annotation. A size may be an expression of the inputs' sizes and of constants."""

    def __class_getitem__(cls, key: Any) -> Any:
        return _declare(key, is_output=True)


class Signature:
    """A kernel's tensors, inputs first, and its constants."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._name = function.__name__
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        self._constants = inspect.Signature([p for p in parameters if p.kind is p.KEYWORD_ONLY])
        self._tensors = {
            p.name: p.annotation if isinstance(p.annotation, _Declared) else None
            for p in parameters
            if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        }
        roles = [bool(each and each.is_output) for each in self._tensors.values()]
        if roles != sorted(roles):
            raise KernelError(f"{self._name} must take its inputs first, then each Out")
        self.declared_outputs = sum(roles)

    def for_callers(self) -> inspect.Signature:
        """Without annotated outputs, only the reference knows where the inputs end."""
        kinds = inspect.Parameter
        names = list(self._tensors)[: -self.declared_outputs]
        inputs = [inspect.Parameter(name, kinds.POSITIONAL_ONLY) for name in names]
        if not self.declared_outputs:
            inputs = [inspect.Parameter("inputs", kinds.VAR_POSITIONAL)]
        return inspect.Signature([*inputs, *self._constants.parameters.values()])

    def constants(self, given: Mapping[str, Any]) -> dict[str, Any]:
        try:
            call = self._constants.bind(**given)
        except TypeError as error:
            raise KernelError(f"{self._name}: {error}") from None
        call.apply_defaults()
        return call.kwargs

    def check_count(self, inputs: int, outputs: int) -> None:
        if inputs + outputs != len(self._tensors):
            wanted = len(self._tensors) - outputs
            raise KernelError(f"{self._name} takes {wanted} input(s), but got {inputs}")

    def outputs(self, inputs: Sequence[TensorType], given: Mapping[str, Any]) -> list[TensorType]:
        """Check the inputs, and give the types of the declared outputs."""
        sizes = {name: n for name, n in self.constants(given).items() if isinstance(n, int)}
        for (name, declared), actual in zip(self._tensors.items(), inputs, strict=False):
            if declared and not self._fits(actual, declared.type, sizes):
                known = "".join(f"; {s} is {sizes[s]}" for s in declared.type.shape if s in sizes)
                raise KernelError(
                    f"{self._name}: {name} must be {declared.type}, but is {actual}{known}"
                )
        return [
            TensorType(each.type.dtype, tuple(self._size(size, sizes) for size in each.type.shape))
            for each in self._tensors.values()
            if each and each.is_output
        ]

    def _fits(self, actual: TensorType, declared: TensorType, sizes: dict[str, Any]) -> bool:
        if (actual.dtype, len(actual.shape)) != (declared.dtype, len(declared.shape)):
            return False
        for wanted, size in zip(declared.shape, actual.shape, strict=True):
            if str(wanted).isidentifier():
                sizes.setdefault(wanted, size)
            if self._size(wanted, sizes) != size:
                return False
        return True

    def _size(self, size: int | str, sizes: Mapping[str, Any]) -> Any:
        try:
            return evaluate_size(str(size), sizes, jax.core.min_dim, jax.core.max_dim)
        except ValueError as error:
            raise KernelError(f"{self._name}: {error}") from None
