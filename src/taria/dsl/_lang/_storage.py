"""Elements that are stored as one type and computed with as another."""

from taria.dsl._lang._functions import bitcast, cast, is_nan
from taria.dsl._lang._types import Type, boolean, f32, i32, index, u8, u16, u32
from taria.dsl._lang._values import Value, apply, select

_F16, _BF16 = Type("f16"), Type("bf16")


def stored_type(element: Type) -> Type:
    """SPIR-V has no bf16, and no target can address a single bit."""
    return {boolean: u8, index: i32, _BF16: u16}.get(element, element)


def from_stored(element: Type, stored: Value) -> Value:
    if element == _BF16:
        return bitcast(f32, cast(u32, stored) << 16)
    if element == _F16:
        return apply("cast", [stored], f32 * stored.type.lanes)
    return cast(element, stored)


def to_stored(element: Type, value: Value) -> Value:
    if element == _BF16:
        bits = bitcast(u32, value)
        to_nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return cast(u16, select(is_nan(value), 0x7FC0, to_nearest_even))
    if element == _F16:
        return apply("cast", [value], _F16 * value.type.lanes)
    return cast(stored_type(element), value)
