"""Moves, logic, shifts and bit fields."""

from form import FLOATS, Form, instruction, require
from scopes import Operand
from syntax import width_of

_BITS = ("b16", "b32", "b64")
_WORDS = ("s32", "u32", "s64", "u64")


def raw(form: Form, operand: Operand, type: str) -> str:
    """An operand's bits, even those of a NaN."""
    bits = form.read(operand, type)
    return bits if type == "pred" else f"(u{width_of(type)}){bits}"


@instruction("mov")
def move(form: Form) -> None:
    type, (target, source), form.is_free = form.type(), form.operands, True
    parts = target if isinstance(target, list) else source
    if not isinstance(parts, list):
        return form.emit(f"EACH_LANE {form.write(target, type)} = {raw(form, source, type)};")
    require(type in _BITS and len(parts) in (2, 4))
    width = width_of(type) // len(parts)
    if parts is source:
        pieces = [
            f"(u{width_of(type)}){raw(form, part, f'b{width}')} << {n * width}"
            for n, part in enumerate(parts)
        ]
        return form.emit(f"EACH_LANE {form.write(target, type)} = {' | '.join(pieces)};")
    whole = form.read(source, type)
    for n, part in enumerate(parts):
        form.emit(
            f"EACH_LANE {form.write(part, f'b{width}')} = (u{width})({whole} >> {n * width});"
        )


@instruction("selp")
def select(form: Form) -> None:
    type, (target, a, b, choice) = form.type(), form.operands
    require(type not in FLOATS or type in ("f32", "f64"))
    values = f"__auto_type a = {raw(form, a, type)}; __auto_type b = {raw(form, b, type)};"
    output, choice = form.write(target, type), form.value(choice, "pred")
    form.emit(f"EACH_LANE {{ {values} {output} = {choice} ? a : b; }}")


@instruction("and", "or", "xor")
def logic(form: Form) -> None:
    type, operator = form.type("pred", *_BITS), {"and": "&", "or": "|", "xor": "^"}[form.name]
    form.compute(type, f"a {operator} b", type, type)


@instruction("not", "cnot")
def complement(form: Form) -> None:
    type = form.type("pred", *_BITS)
    form.compute(type, "~a" if form.name == "not" else "!a", type)


@instruction("lop3")
def any_logic(form: Form) -> None:
    form.compute(form.type("b32"), "look_up_logic(a, b, c, d)", *["b32"] * 4)


@instruction("shl", "shr")
def shift(form: Form) -> None:
    """A shift past the width is a shift by the width."""
    type = form.type(*_BITS, "s16", "u16", *_WORDS)
    last = width_of(type) - 1
    shifted = f"b > {last} ? 0 : a {'<<' if form.name == 'shl' else '>>'} (b & {last})"
    if type[0] == "s":
        require(form.name == "shr")
        shifted = f"a >> (b > {last} ? {last} : b)"
    form.compute(type, shifted, type, "u32")


@instruction("shf")
def funnel_shift(form: Form) -> None:
    count = "(c & 31)" if form.need("wrap", "clamp") == "wrap" else "(c > 32 ? 32 : c)"
    shifted = f"<< {count} >> 32" if form.need("l", "r") == "l" else f">> {count}"
    form.compute(form.type("b32"), f"((u64)b << 32 | a) {shifted}", "b32", "b32", "u32")


@instruction("popc", "clz")
def count_bits(form: Form) -> None:
    type = form.type("b32", "b64")
    zeros = f"(a ? __builtin_clzll(a) : 64) - {64 - width_of(type)}"
    form.compute("u32", "__builtin_popcountll(a)" if form.name == "popc" else zeros, type)


@instruction("bfind")
def find_bit(form: Form) -> None:
    type = form.type(*_WORDS)
    place = "(63 - __builtin_clzll(x))"
    if form.take("shiftamt"):
        place = f"{width_of(type) - 1} - {place}"
    form.compute("u32", f"({{ u64 x = a < 0 ? ~a : a; x ? {place} : -1; }})", type)


@instruction("brev")
def reverse(form: Form) -> None:
    type = form.type("b32", "b64")
    form.compute(type, f"reverse_bits(a, {width_of(type)})", type)


@instruction("bfe")
def extract(form: Form) -> None:
    type = form.type(*_WORDS)
    field = f"extract_bits(a, b & 255, c & 255, {width_of(type)}, {int(type[0] == 's')})"
    form.compute(type, field, type, "u32", "u32")


@instruction("bfi")
def insert(form: Form) -> None:
    type = form.type("b32", "b64")
    merged = f"insert_bits(a, b, c & 255, d & 255, {width_of(type)})"
    form.compute(type, merged, type, type, "u32", "u32")


@instruction("prmt")
def permute(form: Form) -> None:
    form.compute(form.type("b32"), "permute(a, b, c)", "b32", "b32", "b32")
