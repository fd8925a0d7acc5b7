"""Loads, stores, atomics and asynchronous copies."""

from form import FLOATS, HALVES, Form, apply, c_type, instruction, require
from scopes import Address, Operand
from syntax import Variable, width_of

from .bits import raw

_SPACES = {
    **{"global": "GLOBAL", "const": "GLOBAL", "local": "LOCAL"},
    **dict.fromkeys(["shared", "shared::cta"], "SHARED"),
    **dict.fromkeys(["param", "param::entry", "param::func"], "PARAM"),
}
# None of these changes a result when threads take turns and there are no caches.
_ORDERS = ("weak", "volatile", "relaxed", "acquire", "release", "acq_rel")
_SCOPES = ("cta", "cluster", "gpu", "sys")
_CACHING = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L2::64B", "L2::128B", "L2::256B")
_ATOMICS = {
    **{"add": "a + b", "and": "a & b", "or": "a | b", "xor": "a ^ b", "exch": "b"},
    **{"min": "a < b ? a : b", "max": "a > b ? a : b", "cas": "a == b ? c : a"},
    **{"inc": "a >= b ? 0 : a + 1", "dec": "a == 0 || a > b ? b : a - 1"},
}


def locate(form: Form, address: Address, size: int) -> str:
    """Declare the array `address`, and return the name in C of the space that it is in."""
    while form.take(*_ORDERS, *_SCOPES, *_CACHING):
        pass
    space = _SPACES.get(form.take(*_SPACES), "GENERIC")
    form.address(address)
    if isinstance(address.base, Variable):
        space = _SPACES[address.base.space]
    if space in ("SHARED", "GENERIC"):
        form.shared_access = size
    return space


def _elements(form: Form, operand: Operand) -> list:
    count = int((form.take("v2", "v4") or "v1")[1])
    elements = operand if isinstance(operand, list) else [operand]
    require(len(elements) == count)
    return elements


@instruction("ld", "ldu")
def load(form: Form) -> None:
    type, (target, address) = form.type(), form.operands
    targets = _elements(form, target)
    size = len(targets) * width_of(type) // 8
    space = locate(form, address, size)
    form.is_free = space == "PARAM"
    element = f"u{width_of(type)}" if type in FLOATS else c_type(type)
    moves = [
        f"{form.write(each, type)} = (({element} *)address[lane])[{n}];"
        for n, each in enumerate(targets)
    ]
    form.emit(f"resolve(warp, in, mask, {space}, LOAD, {size}, address);")
    form.emit(f"LANES_OF(mask) {{ {' '.join(moves)} }}")


@instruction("st")
def store(form: Form) -> None:
    type, (address, source) = form.type(), form.operands
    sources = _elements(form, source)
    size = len(sources) * width_of(type) // 8
    space = locate(form, address, size)
    require(space != "PARAM")
    form.emit(f"u{width_of(type)} values[LANES][{len(sources)}];")
    for n, each in enumerate(sources):
        form.emit(f"EACH_LANE values[lane][{n}] = {raw(form, each, type)};")
    form.emit(f"store(warp, in, mask, {space}, {size}, address, values);")


@instruction("atom", "red")
def atomic(form: Form) -> None:
    type, operation = form.type(), form.need(*_ATOMICS)
    target, address, *sources = form.operands if form.name == "atom" else ["_", *form.operands]
    require(len(sources) == (2 if operation == "cas" else 1))
    require(type not in FLOATS or operation == "add")
    require(type not in HALVES or form.need("noftz"))
    size, cell = width_of(type) // 8, f"*(u{width_of(type)} *)address[lane]"
    space = locate(form, address, size)
    inputs = [(cell, type), *((form.read(each, type), type) for each in sources)]
    updated = apply(type, _ATOMICS[operation], inputs, flush=type == "f32" and space != "SHARED")
    form.emit(f"resolve(warp, in, mask, {space}, ATOMIC, {size}, address);")
    form.emit(f"IN_LANE_ORDER {{ {form.write(target, type)} = {cell}; {cell} = {updated}; }}")


@instruction("cvta")
def convert_address(form: Form) -> None:
    sign, space = "-" if form.take("to") else "+", _SPACES[form.need(*_SPACES)]
    require(space != "PARAM")
    form.is_free = True
    form.compute(form.type("u64"), "a" if space == "GLOBAL" else f"a {sign} {space}_WINDOW", "u64")


@instruction("cp")
def copy_later(form: Form) -> None:
    form.need("async")
    action = form.take("commit_group", "wait_group", "wait_all")
    if action in ("commit_group", "wait_all"):
        form.emit("LANES_OF(mask) warp->groups[lane]++;")
    if action in ("wait_group", "wait_all"):
        (left,) = form.operands or ["0"]
        form.emit(f"finish_copies(warp, mask, {form.read(left, 'u32', '0')});")
    if action:
        return
    to, source, size, *rest = form.operands
    require(size in ("4", "8", "16") and len(rest) < 2 and form.need("global"))
    require(locate(form, to, int(size)) == "SHARED")
    form.address(source, "from")
    if rest and getattr(rest[0], "width", 32) == 1:
        filled = f"{form.value(rest[0], 'pred')} ? 0 : {size}"
    else:
        filled = form.value(rest[0], "u32") if rest else size
    form.emit(f"u32 filled[LANES]; EACH_LANE filled[lane] = {filled};")
    form.emit(f"start_copy(warp, in, mask, {size}, address, from, filled);")
