"""Tensor cores: mma.sync and ldmatrix.

A lane holds parts of row `lane / 4` and of the row 8 below. `lane % 4` says which parts.
"""

from form import Form, decode, instruction, require
from syntax import width_of

from .memory import locate

_DEPTHS = {"f16": (8, 16), "bf16": (8, 16), "tf32": (4, 8), "s8": (16, 32), "u8": (16, 32)}
_SUMS = {"f16": ("f32", "f16"), "bf16": ("f32",), "tf32": ("f32",), "s8": ("s32",), "u8": ("s32",)}


def _element(bits: str, type: str, n: int) -> str:
    if type == "tf32":
        return decode(f"{bits} & ~0x1fffu", "f32")
    return decode(f"{bits} >> {n * width_of(type)}", type)


@instruction("mma")
def multiply(form: Form) -> None:
    result, left, right, addend = form.types
    require(left in _DEPTHS and _DEPTHS[left] == _DEPTHS.get(right))
    require(result == addend and result in _SUMS[left] and form.modifiers[-2:] != ["col", "row"])
    depth = int(form.need(*(f"m16n8k{k}" for k in _DEPTHS[left]))[6:])
    for modifier in ("sync", "aligned", "row", "col"):
        form.need(modifier)
    d, a, b, c = form.operands
    each, packed = 32 // width_of(left), 32 // width_of(result)  # Values in a register.
    require([len(d), len(c)] == [4 // packed] * 2 and len(a) == 2 * len(b) == depth // each // 2)
    form.kind = "collective"

    form.emit(f"count_mma({2 * 16 * 8 * depth}, {width_of(left)});")
    form.emit(f"double a[16][{depth}], b[8][{depth}], d[4][LANES];")
    for name, registers, type, rows in (("a", a, left, 2), ("b", b, right, 1)):
        for r, register in enumerate(registers):
            bits = form.read(register, "f32" if str(register)[:2] == "0f" else "b32")
            for n in range(each):
                row, k = (
                    f"lane / 4 + {r % rows * 8}",
                    f"({r // rows * 4} + lane % 4) * {each} + {n}",
                )
                form.emit(f"EACH_LANE {name}[{row}][{k}] = {_element(bits, type, n)};")
    for n in range(4):
        bits = form.read(c[n // packed], "b32" if packed > 1 else result)
        form.emit(
            f"""EACH_LANE {{
              double sum = {_element(bits, result, n % packed)};
              for (int k = 0; k < {depth}; k++)
                sum += a[lane / 4 + {n // 2 * 8}][k] * b[lane % 4 * 2 + {n % 2}][k];
              d[{n}][lane] = sum;
            }}"""
        )
    saturates = result == "s32" and form.take("satfinite")
    for n, register in enumerate(d):
        low, high = (f"to_f16(d[{2 * n + half}][lane], FE_TOWARDZERO)" for half in (0, 1))
        whole = f"(s64)d[{n}][lane]"
        bits = {
            "f32": f"to_f32(toward_zero(d[{n}][lane]))",
            "f16": f"{low} | (u32){high} << 16",
            "s32": f"CLAMP({whole}, INT32_MIN, INT32_MAX)" if saturates else whole,
        }[result]
        form.emit(f"EACH_LANE {form.write(register, 'b32')} = {bits};")


@instruction("ldmatrix")
def load_matrices(form: Form) -> None:
    """Lanes 8n to 8n + 7 give the addresses of the rows of matrix n."""
    for modifier in ("sync", "aligned", "m8n8"):
        form.need(modifier)
    form.type("b16")
    (targets, address), count = form.operands, int(form.need("x1", "x2", "x4")[1])
    require(isinstance(targets, list) and len(targets) == count)
    form.kind, space, transposed = "collective", locate(form, address, 16), form.take("trans")
    form.emit(f"resolve(warp, in, {(1 << 8 * count) - 1}u, {space}, LOAD, 16, address);")
    for n, target in enumerate(targets):
        bits = f"((u32 *)address[{8 * n} + lane / 4])[lane % 4]"
        if transposed:
            low, high = (f"((u16 *)address[{8 * n + i} + lane % 4 * 2])[lane / 4]" for i in (0, 1))
            bits = f"{low} | (u32){high} << 16"
        form.emit(f"EACH_LANE {form.write(target, 'b32')} = {bits};")
