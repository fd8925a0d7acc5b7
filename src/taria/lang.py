"""The kernel language: Python that describes what one thread does. See docs/kernel-language.md.

A kernel is traced. Its Python runs once, at compile time, so `range` unrolls and `if` specialises;
`loop` and `when` are the run-time forms.
"""

from taria.dsl._lang._call import Kernel, kernel
from taria.dsl._lang._control import loop, loop_while, programs, show, when
from taria.dsl._lang._functions import (
    any_lane,
    bitcast,
    cast,
    ceil_div,
    count_ones,
    exp,
    floor,
    fma,
    is_nan,
    leading_zeros,
    log,
    maximum,
    minimum,
    sqrt,
    sum_lanes,
)
from taria.dsl._lang._kernel import KernelChoice
from taria.dsl._lang._memory import Ref, Tile, scratch, shared
from taria.dsl._lang._signature import In, Out
from taria.dsl._lang._threads import barrier, shuffle_xor, subgroup_size, subgroup_sum, thread_id
from taria.dsl._lang._types import (
    Type,
    boolean,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    index,
    u8,
    u16,
    u32,
    u64,
)
from taria.dsl._lang._values import Operand, Value, Variable, full, select, stack

__all__ = [
    "In",
    "Kernel",
    "KernelChoice",
    "Operand",
    "Out",
    "Ref",
    "Tile",
    "Type",
    "Value",
    "Variable",
    "any_lane",
    "barrier",
    "bitcast",
    "boolean",
    "cast",
    "ceil_div",
    "count_ones",
    "exp",
    "f32",
    "f64",
    "floor",
    "fma",
    "full",
    "i8",
    "i16",
    "i32",
    "i64",
    "index",
    "is_nan",
    "kernel",
    "leading_zeros",
    "log",
    "loop",
    "loop_while",
    "maximum",
    "minimum",
    "programs",
    "scratch",
    "select",
    "shared",
    "show",
    "shuffle_xor",
    "sqrt",
    "stack",
    "subgroup_size",
    "subgroup_sum",
    "sum_lanes",
    "thread_id",
    "u8",
    "u16",
    "u32",
    "u64",
    "when",
]
