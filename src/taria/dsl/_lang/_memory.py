"""Loads and stores."""

import math
from collections.abc import Sequence
from typing import Any

from taria.dsl._lang._program import Instruction, Type, emit, index
from taria.dsl._lang._values import Operand, Value, full
from taria.errors import KernelError


class Ref:
    """A row-major tensor in memory. Accesses are not checked against its bounds.

    Each size in `shape` is a Python int, or a `Value` if it is known only at run time.
    """

    def __init__(self, buffer: Instruction, shape: Sequence[Any], *, writable: bool) -> None:
        assert buffer.type is not None
        self._buffer = buffer
        self._writable = writable
        self.type = buffer.type
        self.shape = tuple(shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def reshape(self, *shape: Operand) -> "Ref":
        """The same memory under another shape."""
        sizes = self.size, math.prod(shape)
        if all(isinstance(size, int) for size in sizes) and sizes[0] != sizes[1]:
            raise KernelError(f"cannot reshape {self.shape} to {shape}")
        return Ref(self._buffer, shape, writable=self._writable)

    def load(self, *position: Operand, lanes: int = 1) -> Value:
        """Read `lanes` consecutive elements."""
        return Value(emit("load", self._buffer, self._offset(position), type=self.type * lanes))

    def store(self, *position: Operand, value: Operand, count: Operand | None = None) -> None:
        """Write a value's lanes to consecutive elements; with a `count`, at most that many."""
        if not self._writable:
            raise KernelError("a kernel cannot write to its inputs")
        lanes = value.type.lanes if isinstance(value, Value) else 1
        operands = [
            self._buffer,
            self._offset(position),
            full(self.type * lanes, value).instruction,
        ]
        if count is not None:
            operands.append(full(index, count).instruction)
        emit("store", *operands)

    def __getitem__(self, position: Any) -> Value:
        return self.load(*(position if isinstance(position, tuple) else (position,)))

    def __setitem__(self, position: Any, value: Operand) -> None:
        self.store(*(position if isinstance(position, tuple) else (position,)), value=value)

    def _offset(self, position: Sequence[Operand]) -> Instruction:
        if len(position) != len(self.shape):
            raise KernelError(f"{len(position)} indices for a tensor of rank {len(self.shape)}")
        offset: Operand = 0
        for coordinate, size in zip(position, self.shape, strict=True):
            offset = offset * size + coordinate
        return full(index, offset).instruction


def scratch(type: Type, *shape: int) -> Ref:
    """Uninitialised memory that is private to the thread."""
    return Ref(emit("scratch", type=type, attribute=math.prod(shape)), shape, writable=True)
