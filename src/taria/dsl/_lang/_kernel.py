"""The kernel decorator."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from taria.dsl._lang._memory import Ref
from taria.dsl._lang._program import Program, Type, emit, index, recording
from taria.dsl._lang._values import Value
from taria.errors import KernelError
from taria.runtime._types import TensorType, dtype_name
from taria.trace._source import running_user_code

_ELEMENTS = ("f32", "f64", "i8", "i16", "i32", "i64")


class Kernel:
    """A function of one `Ref` for each input, then each output, and of constants by keyword."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.name = function.__name__
        self._function = function

    def trace(
        self,
        inputs: Sequence[TensorType],
        outputs: Sequence[TensorType],
        constants: Mapping[str, Any],
        *,
        block_size: int,
    ) -> Program:
        """Specialise the kernel. Each size that is not an int becomes a run-time argument."""
        program = Program(len(inputs), block_size)
        run_time_sizes = itertools.count()

        def size(extent: Any) -> int | Value:
            if isinstance(extent, int):
                return extent
            return Value(emit("size", type=index, attribute=next(run_time_sizes)))

        def ref(position: int, type: TensorType) -> Ref:
            element = dtype_name(type.dtype)
            if element not in _ELEMENTS:
                raise KernelError(f"a kernel cannot address a tensor of {element}")
            buffer = emit("argument", type=Type(element), attribute=position)
            return Ref(buffer, [size(s) for s in type.shape], writable=position >= len(inputs))

        with running_user_code(), recording(program):
            self._function(*itertools.starmap(ref, enumerate([*inputs, *outputs])), **constants)
        if program.grid is None:
            raise KernelError(f"kernel {self.name} never calls programs(), so it has no grid")
        return program


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function)


@dataclass(frozen=True)
class KernelChoice:
    """The kernel that computes an op.

    Attributes:
        kernel: It gets the op's attributes and `parameters` as its constants.
        parameters: Tile sizes and the like.
        accepts: Whether it can take inputs of these types. If not, the op's body is compiled.
    """

    kernel: Kernel
    parameters: Mapping[str, Any] = field(default_factory=dict)
    accepts: Callable[..., bool] = lambda *types: True
