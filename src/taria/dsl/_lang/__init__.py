"""The kernel language: Python that describes what one thread does. See docs/design/kernels.md.

A kernel is traced. Its Python runs once, at compile time, so `range` unrolls and `if` specialises;
`loop` and `when` are the run-time forms.
"""

from taria.dsl._lang._control import loop, programs, thread_id, when
from taria.dsl._lang._kernel import Kernel, KernelChoice, kernel
from taria.dsl._lang._memory import Ref, scratch
from taria.dsl._lang._program import Type, f32, i32, index
from taria.dsl._lang._values import (
    Operand,
    Value,
    Variable,
    cast,
    ceil_div,
    fma,
    full,
    is_nan,
    maximum,
    minimum,
    select,
    sum_lanes,
)

__all__ = [
    "Kernel",
    "KernelChoice",
    "Operand",
    "Ref",
    "Type",
    "Value",
    "Variable",
    "cast",
    "ceil_div",
    "f32",
    "fma",
    "full",
    "i32",
    "index",
    "is_nan",
    "kernel",
    "loop",
    "maximum",
    "minimum",
    "programs",
    "scratch",
    "select",
    "sum_lanes",
    "thread_id",
    "when",
]
