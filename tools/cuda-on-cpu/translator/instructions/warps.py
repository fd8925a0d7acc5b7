"""Instructions by which the lanes of a warp exchange values."""

from form import Form, instruction

_SOURCE_LANES = {
    "up": "(s32)lane - b",
    "down": "lane + b",
    "bfly": "lane ^ b",
    "idx": "(lane & segment) | (b & ~segment)",
}
_VOTES = {"all": "yes == party", "any": "yes != 0", "uni": "yes == party || !yes", "ballot": "yes"}
_REDUCTIONS = {
    **{"add": "a + b", "min": "a < b ? a : b", "max": "a > b ? a : b"},
    **{"and": "a & b", "or": "a | b", "xor": "a ^ b"},
}


def _party(form: Form) -> str:
    """Make it wait for the lanes in its last operand. Returns C for those that take part."""
    form.need("sync")
    form.kind, form.members = "collective", form.row(form.operands[-1], "b32")
    return f"(mask & {form.read(form.operands[-1], 'b32')})"


@instruction("shfl")
def shuffle(form: Form) -> None:
    mode, party = form.need(*_SOURCE_LANES), _party(form)
    target, a, b, c, _ = form.operands
    target, *predicate = target if isinstance(target, tuple) else [target]
    report = "".join(f"{form.write(each, 'pred')} = is_inside;" for each in predicate)
    form.emit(
        f"""EACH_LANE {{
          s32 b = {form.read(b, "b32")} & 31, c = {form.read(c, "b32")}, segment = c >> 8 & 31;
          s32 limit = (lane & segment) | (c & 31 & ~segment), other = {_SOURCE_LANES[mode]};
          bool is_inside = other {">=" if mode == "up" else "<="} limit;
          if (!is_inside) other = lane;
          {form.write(target, form.type("b32"))} =
              {party} >> other & 1 ? {form.read(a, "b32", "other")} : (u32)JUNK;
          {report}
        }}"""
    )


@instruction("vote")
def vote(form: Form) -> None:
    mode, party, (target, a, _) = form.need(*_VOTES), _party(form), form.operands
    output = form.write(target, form.type("b32" if mode == "ballot" else "pred"))
    form.emit(f"u32 votes = 0; EACH_LANE votes |= {form.value(a, 'pred')} << lane;")
    form.emit(
        f"EACH_LANE {{ u32 party = {party}, yes = votes & party; {output} = {_VOTES[mode]}; }}"
    )


@instruction("redux")
def reduce(form: Form) -> None:
    type, operation = form.type("s32", "u32", "b32"), form.need(*_REDUCTIONS)
    party, (target, source, _) = _party(form), form.operands
    form.emit(
        f"""LANES_OF(mask) {{
          __auto_type a = {form.value(source, type)};
          for (u32 other = 0; other < LANES; other++) {{
            __auto_type b = {form.value(source, type, "other")};
            if (other != lane && {party} >> other & 1) a = {_REDUCTIONS[operation]};
          }}
          {form.write(target, type)} = a;
        }}"""
    )


@instruction("match")
def match(form: Form) -> None:
    form.need("any")
    type, party, (target, a, _) = form.type("b32", "b64"), _party(form), form.operands
    form.emit(
        f"""LANES_OF(mask) {{
          u32 same = 0;
          for (u32 other = 0; other < LANES; other++)
            same |= (u32)({form.read(a, type)} == {form.read(a, type, "other")}) << other;
          {form.write(target, "b32")} = same & {party};
        }}"""
    )


@instruction("activemask")
def active_lanes(form: Form) -> None:
    form.compute(form.type("b32"), "mask")
