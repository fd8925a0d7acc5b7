"""Run-time values and their arithmetic.

Types never change silently. A Python number takes the type of the value that it meets, and a
scalar spreads across the lanes of a vector; anything else needs a `cast`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from taria.dsl._lang._program import Instruction, Type, boolean, emit, f32, index
from taria.errors import KernelError

_INTEGERS_ONLY = ("floordiv", "mod")
_LOGICAL = ("and", "or")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def _operator(op: str, *, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: _binary(op, other, self) if reflected else _binary(op, self, other)


class Value:
    """A number that exists when the kernel runs. `//` and `%` round down, as Python's do."""

    def __init__(self, instruction: Instruction) -> None:
        assert instruction.type is not None
        self.instruction = instruction
        self.type = instruction.type

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]

    def __neg__(self) -> "Value":
        return self * -1

    def __bool__(self) -> bool:
        raise KernelError(
            "Python cannot branch on a run-time value", hint="use `with when(...)` or select()"
        )

    def __index__(self) -> int:
        raise KernelError("a run-time value is not a Python int", hint="use loop(), not range()")

    def __repr__(self) -> str:
        return f"<Value {self.type}>"


Operand: TypeAlias = Value | int | float


class Variable:
    """A value that can change inside loops and branches. It lives in a register."""

    def __init__(self, initial: Operand) -> None:
        (start,) = promote(initial)
        self._type = start.type
        self._slot = emit("declare", start.instruction, type=start.type)

    @property
    def value(self) -> Value:
        return Value(emit("read", self._slot, type=self._type))

    @value.setter
    def value(self, new: Operand) -> None:
        emit("assign", self._slot, full(self._type, new).instruction)


def full(type: Type, operand: Operand) -> Value:
    """`operand` as a value of `type`: a Python number becomes a constant, a scalar a vector."""
    if not isinstance(operand, Value):
        if not isinstance(operand, (int | float) if type.is_float else int):
            raise KernelError(f"{operand!r} is not a value of type {type}")
        operand = Value(emit("constant", type=type.scalar, attribute=operand))
    if operand.type == type:
        return operand
    if operand.type == type.scalar:
        return Value(emit("splat", operand.instruction, type=type))
    raise KernelError(f"expected {type}, but got {operand.type}", hint="convert it with cast()")


def promote(*operands: Operand) -> list[Value]:
    """The operands, in the one type that they share."""
    types = [operand.type for operand in operands if isinstance(operand, Value)]
    untyped = f32 if any(isinstance(operand, float) for operand in operands) else index
    common = max(types, key=lambda type: type.lanes, default=untyped)
    return [full(common, operand) for operand in operands]


def _apply(op: str, values: list[Value], type: Type) -> Value:
    return Value(emit(op, *(value.instruction for value in values), type=type))


def _binary(op: str, left: Operand, right: Operand) -> Value:
    values = promote(left, right)
    type = values[0].type
    if (type.is_float and op in (*_INTEGERS_ONLY, *_LOGICAL)) or (
        type.scalar == boolean and op not in _LOGICAL
    ):
        raise KernelError(f"{op} is not defined on {type}")
    return _apply(op, values, boolean * type.lanes if op in COMPARISONS else type)


def minimum(left: Operand, right: Operand) -> Value:
    return select(_binary("lt", left, right), left, right)


def maximum(left: Operand, right: Operand) -> Value:
    return select(_binary("gt", left, right), left, right)


def ceil_div(dividend: Any, divisor: int) -> Any:
    """Division that rounds up. A Python int stays one."""
    return (dividend + (divisor - 1)) // divisor


def is_nan(value: Value) -> Value:
    return value != value


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """One of two values, lane by lane."""
    values = promote(if_true, if_false)
    type = values[0].type * max(values[0].type.lanes, condition.type.lanes)
    choices = [full(type, value) for value in values]
    return _apply("select", [full(boolean * type.lanes, condition), *choices], type)


def fma(left: Operand, right: Operand, addend: Operand) -> Value:
    """`left * right + addend`, in one instruction where the device has one."""
    values = promote(left, right, addend)
    if not values[0].type.is_float:
        raise KernelError(f"fma is not defined on {values[0].type}")
    return _apply("fma", values, values[0].type)


def sum_lanes(vector: Value) -> Value:
    """The sum of a vector's lanes, in no particular order."""
    return vector if vector.type.lanes == 1 else _apply("sum_lanes", [vector], vector.type.scalar)


def cast(type: Type, operand: Operand) -> Value:
    """Convert between `index` and a signed integer."""
    if not isinstance(operand, Value) or operand.type == type:
        return full(type, operand)
    ends = (type.scalar, operand.type.scalar)
    if index not in ends or any(end.is_float or end == boolean for end in ends):
        raise KernelError(f"there is no cast from {operand.type} to {type}")
    return _apply("cast", [operand], type * operand.type.lanes)
