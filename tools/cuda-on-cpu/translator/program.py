"""Writing a module as the words and numbers that driver/program.c reads."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from itertools import accumulate

import instructions  # noqa: F401 (It registers the handlers.)
from flow import arrange
from form import KINDS, Form
from registers import SPECIALS, Fixed, place_rows
from scopes import Address, Label, Statement, flatten
from syntax import Function, Module, PtxError, Variable, parse
from timing import timing

MOST_STATIC_SHARED, MOST_LOCAL, MOST_PARAMETER_BYTES = 48 << 10, 512 << 10, 4096


def translate(ptx: str) -> tuple[str, dict[str, str]]:
    """The program, and the C of each step that it names."""
    module, steps = parse(ptx), {}
    variables = [each for each in module.variables if each.space in ("global", "const")]
    kernels = [each for each in module.functions.values() if each.is_kernel]
    code = [line for kernel in kernels for line in _kernel(kernel, module, variables, steps)]
    named = {f"step_{hashlib.sha256(c.encode()).hexdigest()[:20]}": c for c in steps}
    lines = [[len(named), *named], [len(variables)]]
    lines += [
        [v.name, v.size, int(v.space == "const"), len(v.initial), *v.initial] for v in variables
    ]
    lines += [[len(kernels)], *code]
    return "".join(" ".join(map(str, line)) + "\n" for line in lines), named


def _kernel(
    kernel: Function, module: Module, variables: list[Variable], steps: dict[str, int]
) -> Iterator[list]:
    items = flatten(kernel, module)
    used = _variables_in(items)
    places = {variable: Fixed("variable", n, 64) for n, variable in enumerate(variables)}
    parameter_bytes = _lay_out(kernel.parameters, places)
    local_bytes = _lay_out((each for each in used if each.space == "local"), places)
    shared = sorted((each for each in used if each.space == "shared"), key=lambda v: not v.size)
    shared_bytes = _lay_out(shared, places)
    for what, size, most in [
        ("static shared memory", shared_bytes, MOST_STATIC_SHARED),
        ("local memory", local_bytes, MOST_LOCAL),
        ("parameters", parameter_bytes, MOST_PARAMETER_BYTES),
    ]:
        if size > most:
            raise PtxError(f"{kernel.name} has {size} bytes of {what}, over {most}", kernel.line)

    blocks = arrange(
        [each if isinstance(each, Label) else Form(each, places.get) for each in items]
    )
    forms = [form for block in blocks for form in block.forms]
    starts = accumulate((len(block.forms) for block in blocks), initial=0)
    targets = {block.label: start for block, start in zip(blocks, starts, strict=False)}
    offsets, register_bytes = place_rows([block.forms for block in blocks])
    fixed = [row for row in offsets if isinstance(row, Fixed)]

    smallest_access = min((form.shared_access for form in forms if form.shared_access), default=4)
    most_threads = math.prod(kernel.directives.get("maxntid", [0]))
    required_block = [*kernel.directives.get("reqntid", [0]), 1, 1][:3]
    yield [
        *(kernel.name, register_bytes, shared_bytes, local_bytes, smallest_access, most_threads),
        *(*required_block, parameter_bytes, len(kernel.parameters), len(fixed), len(forms)),
    ]
    for parameter in kernel.parameters:
        yield [places[parameter].value, parameter.size]
    for row in fixed:
        yield [offsets[row], int(row.width > 32), SPECIALS.index(row.source), row.value]
    for form in forms:
        step = steps.setdefault(form.source, len(steps) + 1) if form.source else 0
        yield [
            *(KINDS.index(form.kind), step, offsets.get(form.guard, -1), int(form.is_negated)),
            *(targets.get(form.target, 0), offsets.get(form.members, -1), form.line),
            *(*timing(form), form.fmas, form.mul_adds, form.written, form.displacement),
            *(len(form.rows), *(offsets[row] for row in form.rows)),
        ]


def _variables_in(items: list[Statement | Label]) -> list[Variable]:
    operands = (each for item in items if isinstance(item, Statement) for each in item.operands)
    bases = (each.base if isinstance(each, Address) else each for each in operands)
    return list(dict.fromkeys(each for each in bases if isinstance(each, Variable)))


def _lay_out(variables: Iterable[Variable], places: dict[Variable, Fixed]) -> int:
    """Give them addresses from 0, and return the end of the last."""
    end = 0
    for variable in variables:
        end += -end % variable.alignment
        places[variable] = Fixed("constant", end, 64)
        end += variable.size
    return end
