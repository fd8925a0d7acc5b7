"""Comparisons and tests."""

from form import FLOATS, Form, apply, instruction, require

_ORDERED = {"eq": "a == b", "lt": "a < b", "le": "a <= b", "gt": "a > b", "ge": "a >= b"}
_INTEGER = _ORDERED | {"ne": "a != b", "lo": "a < b", "ls": "a <= b", "hi": "a > b", "hs": "a >= b"}
_FLOAT = _ORDERED | {
    "ne": "(a < b) | (a > b)",
    "equ": "!((a < b) | (a > b))",
    "neu": "a != b",
    "ltu": "!(a >= b)",
    "leu": "!(a > b)",
    "gtu": "!(a <= b)",
    "geu": "!(a < b)",
    "num": "(a == a) & (b == b)",
    "nan": "(a != a) | (b != b)",
}
_CLASSES = {
    "finite": "isfinite(a)",
    "infinite": "isinf(a)",
    "number": "a == a",
    "notanumber": "a != a",
    "normal": "isnormal(a) || a == 0",
    "subnormal": "fpclassify(a) == FP_SUBNORMAL",
}


def _outcomes(form: Form, type: str) -> list[str]:
    """The test and its opposite, or for a pair of values the test of each."""
    tests = _FLOAT if type in FLOATS else _INTEGER
    test, flush = tests[form.need(*tests)], form.take("ftz")
    operator = {"and": "&", "or": "|", "xor": "^"}.get(form.take("and", "or", "xor"))
    require(len(form.operands) == (4 if operator else 3))
    inputs = [form.read(each, type) for each in form.operands[1:3]]
    if type.endswith("x2"):
        halves = ([(f"({bits} >> {shift})", type[:-2]) for bits in inputs] for shift in (0, 16))
        outcomes = [apply("pred", test, half, flush) for half in halves]
    else:
        outcome = apply("pred", test, [(bits, type) for bits in inputs], flush)
        outcomes = [outcome, f"({outcome} ^ 1)"]
    if not operator:
        return outcomes
    other = form.value(form.operands[3], "pred")
    return [f"({each} {operator} {other})" for each in outcomes]


@instruction("setp")
def set_predicate(form: Form) -> None:
    outcomes, target = _outcomes(form, form.type()), form.operands[0]
    for predicate, outcome in zip(
        target if isinstance(target, tuple) else [target], outcomes, strict=False
    ):
        form.emit(f"EACH_LANE {form.write(predicate, 'pred')} = {outcome};")


@instruction("set")
def set_number(form: Form) -> None:
    result, type = form.types
    require(result in ("u32", "s32", "f32") and not type.endswith("x2"))
    true, outcome = "0x3f800000u" if result == "f32" else "~0u", _outcomes(form, type)[0]
    form.emit(f"EACH_LANE {form.write(form.operands[0], result)} = {outcome} ? {true} : 0;")


@instruction("testp")
def test_class(form: Form) -> None:
    form.compute("pred", f"!!({_CLASSES[form.need(*_CLASSES)]})", form.type("f32", "f64"))
