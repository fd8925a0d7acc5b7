"""The means of describing what an instruction does, as C that serves a whole warp."""

import re
from collections.abc import Callable

from registers import SPECIALS, Fixed, Row
from scopes import Address, Label, Negated, Operand, Register, Statement
from syntax import PtxError, Variable, bits_of, width_of

KINDS = ["plain", "branch", "exit", "barrier", "collective", "trap"]  # As in include/machine.h.
ROUNDINGS = {"rn": "FE_TONEAREST", "rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
HALVES = ("f16", "bf16", "f16x2", "bf16x2")
FLOATS = ("f32", "f64", *HALVES)
HANDLERS: dict[str, Callable[["Form"], None]] = {}

_TYPE = re.compile(r"pred|[bus](8|16|32|64)|[us]16x2|f32|f64|tf32|b?f16(x2)?")
_TINY = {"f32": "0x1p-126f", "f16": "0x1p-14", "bf16": "0x1p-126"}


class Unsupported(Exception):
    pass


def instruction(*names: str) -> Callable:
    """Register a function that fills in the `Form` of these instructions."""

    def register(handler: Callable[["Form"], None]) -> Callable:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


def c_type(type: str) -> str:
    """What values are computed in. For the 16-bit floats it is exact enough to round only once."""
    if type in FLOATS:
        return "float" if type == "f32" else "double"
    return "u32" if type in ("pred", "tf32") else type.replace("b", "u")


def decode(bits: str, type: str, flush: bool = False) -> str:
    if type not in FLOATS:
        return f"({bits} & 1)" if type == "pred" else f"({c_type(type)})({bits})"
    value = f"from_{type}({bits})"
    return f"FLUSH({value}, {_TINY[type]})" if flush and type in _TINY else value


def encode(value: str, type: str, flush: bool = False, rounding: str = "rn") -> str:
    if type not in FLOATS:
        return decode(f"({value})", type)
    bits = f"to_{type}({value}, {ROUNDINGS[rounding]})" if type in HALVES else f"to_{type}({value})"
    return encode(decode(bits, type, True), type) if flush and type in _TINY else bits


def apply(
    result: str,
    expression: str,
    inputs: list[tuple[str, str]],
    flush: bool = False,
    rounding: str = "rn",
) -> str:
    """The bits of an expression in a, b, c and d, which are given as their bits and types."""
    if result.endswith("x2"):
        low, high = (
            apply(result[:-2], expression, half, flush, rounding)
            for shift in (0, 16)
            for half in [[(f"({bits} >> {shift})", type[:-2]) for bits, type in inputs]]
        )
        return f"((u16){low} | (u32){high} << 16)"
    names = [
        f"{c_type(type)} {name} = {decode(bits, type, flush)};"
        for name, (bits, type) in zip("abcd", inputs, strict=False)
    ]
    return f"({{ {' '.join(names)} {encode(expression, result, flush, rounding)}; }})"


class Form:
    """One instruction. Its handler must take each of its modifiers, or it is refused."""

    def __init__(self, statement: Statement, addresses: Callable[[Variable], Fixed]) -> None:
        self.name, *modifiers = statement.opcode.split(".")
        self.types = [each for each in modifiers if _TYPE.fullmatch(each)]
        self.modifiers = [each for each in modifiers if each not in self.types]
        self.operands, self.line = statement.operands, statement.line
        self.is_negated = isinstance(statement.guard, Negated)
        self.guard = statement.guard.predicate if self.is_negated else statement.guard
        self.opcode, self.kind, self.displacement = statement.opcode, "plain", 0
        self.is_free = False  # Whether a real compiler would fold it away.
        self.fmas = self.mul_adds = 0  # Float operations of each lane: fused, and separate.
        self.written = 0  # A bit for each of `rows` that is a result.
        self.target: Label | None = None
        self.members: Row | None = None
        self.shared_access: int | None = None  # Its size, if it may touch shared memory.
        self.rows: list[Row] = []
        self.reads: list[Row] = [self.guard] if self.guard else []
        self.writes: list[Row] = []
        self._addresses, self._before, self._code, self._after = addresses, [], [], []
        try:
            require(self.name in HANDLERS and isinstance(self.guard, Register | None))
            HANDLERS[self.name](self)
            require(not self.modifiers)
        except (Unsupported, ValueError, TypeError, IndexError):  # Or its operands do not unpack.
            problem = f"unsupported instruction `{statement.opcode}`: README.md says how to add one"
            raise PtxError(problem, self.line) from None
        except PtxError as error:
            raise PtxError(f"`{statement.opcode}`: {error}", self.line) from None

    @property
    def source(self) -> str:
        """The body of its `Step`. Instructions that differ only in their operands share one."""
        return "\n".join([*self._before, *self._code, *self._after])

    def take(self, *choices: str) -> str | None:
        """Whichever of these modifiers it has."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def need(self, *choices: str) -> str:
        require(modifier := self.take(*choices))
        return modifier

    def type(self, *allowed: str) -> str:
        """Its only type."""
        require(len(self.types) == 1 and (not allowed or self.types[0] in allowed))
        return self.types[0]

    def emit(self, code: str) -> None:
        self._code.append(code)

    def row(self, operand: Operand, type: str) -> Row:
        if isinstance(operand, Variable):
            return self._addresses(operand)
        if operand in SPECIALS[2:]:
            return Fixed(operand, 0, 32)
        if isinstance(operand, str):
            return Fixed("constant", bits_of(operand, type), max(32, width_of(type)))
        require(isinstance(operand, Register) and operand.width >= width_of(type))
        return operand

    def read(self, operand: Operand, type: str, lane: str = "lane") -> str:
        """C for an operand's bits in one lane."""
        if isinstance(operand, Negated):
            return f"~{self.read(operand.predicate, type, lane)}"
        row, n = self.row(operand, type), len(self.rows)
        self.rows.append(row)
        self.reads.append(row)
        self._before.append(f"const {_storage(row)} *in{n} = ROW({_storage(row)}, {n});")
        return f"in{n}[{lane}]"

    def value(self, operand: Operand, type: str, lane: str = "lane") -> str:
        return decode(self.read(operand, type, lane), type)

    def write(self, operand: Operand, type: str) -> str:
        """C for where this lane's bits of a result go."""
        row = Register(64) if operand == "_" else self.row(operand, type)
        require(isinstance(row, Register))
        n = len(self.rows)
        self.rows.append(row)
        self.writes.append(row)
        self.written |= 1 << n
        self._before.append(f"_Alignas(64) {_storage(row)} out{n}[LANES];")
        self._after.append(f"COMMIT({_storage(row)}, {n}, out{n});")
        return f"out{n}[lane]"

    def address(self, operand: Operand, name: str = "address") -> None:
        """Declare an array with each lane's address."""
        require(isinstance(operand, Address))
        is_short = isinstance(operand.base, Register) and operand.base.width == 32
        type = "u32" if is_short else "u64"
        if name == "address":
            self.displacement, distance = operand.displacement, "in->displacement"
        else:
            distance = self.read(str(operand.displacement), "u64")
        base = self.read(operand.base, type)
        self.emit(f"u64 {name}[LANES]; EACH_LANE {name}[lane] = ({type})({base} + {distance});")

    def compute(
        self, result: str, expression: str, *types: str, flush: bool = False, rounding: str = "rn"
    ) -> None:
        """Set the first operand to an expression in the others, which it calls a, b, c and d."""
        target, *sources = self.operands
        inputs = [(self.read(each, type), type) for each, type in zip(sources, types, strict=True)]
        output = self.write(target, result)
        code = f"EACH_LANE {output} = {apply(result, expression, inputs, flush, rounding)};"
        if rounding != "rn" and result not in HALVES:
            array = output.removesuffix("[lane]")
            code = f"SET_ROUNDING({ROUNDINGS[rounding]}, {array}); {code}"
            code += f" SET_ROUNDING(FE_TONEAREST, {array});"
        self.emit(code)


def _storage(row: Row) -> str:
    return "u64" if row.width > 32 else "u32"
