"""Splitting PTX into variables, functions and statements."""

import math
import re
import struct
from dataclasses import dataclass, field

NEWEST_VERSION = (9, 0)

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_TOP_LEVEL = re.compile(
    r"\s*(?:\.(?P<setting>version|target|address_size|file)\b(?P<value>[^\n]*)"
    r"|\.section[^}]*\}"
    r"|(?:\.\w+\s+)?\.(?P<kind>entry|func)\b(?P<header>[^{;]*)(?P<end>[{;])"
    r"|(?P<variable>\.[^;]*);)"
)
_STATEMENT = re.compile(r"\s*(?:\.loc\b[^\n]*|([{}]|[\w$%]+\s*:(?!:))|([^;]*);)")
_HEADER = re.compile(r"\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?(.*)", re.S)
_VARIABLE = re.compile(r"((?:\.[\w:]+\s*(?:\d+\s+)?)+)([\w$%]+)((?:\[\d*\])*)\s*(?:=(.*))?", re.S)


class PtxError(Exception):
    """PTX that is wrong, or that this tool does not know."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    size: int  # 0 for dynamic shared memory.
    alignment: int
    initial: bytes = b""


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    directives: dict[str, list[int]]
    line: int
    body: list[tuple[int, str]] = field(default_factory=list)  # Statements, with their lines.


@dataclass
class Module:
    variables: list[Variable] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)


def width_of(type: str) -> int:
    """In bits."""
    if type == "pred":
        return 1
    return int(re.search(r"\d+", type)[0]) * (2 if type.endswith("x2") else 1)


def bits_of(literal: str, type: str) -> int:
    """A constant, as the bits of a value of this type."""
    if match := re.fullmatch(r"0([fd])([0-9a-f]{8}|[0-9a-f]{16})", literal, re.I):
        raw = bytes.fromhex(match[2])
        if type not in ("f32", "f64") or width_of(type) == 8 * len(raw):
            return int(match[2], 16)
        (value,) = struct.unpack(f">{match[1].lower()}", raw)
    elif type in ("f32", "f64") and re.fullmatch(r"-?\d+\.\d*(e[-+]?\d+)?", literal, re.I):
        value = float(literal)
    elif type[0] != "f" and re.fullmatch(r"-?(0x[0-9a-f]+|0b[01]+|[1-9]\d*|0)u?", literal, re.I):
        value = int(literal.rstrip("uU"), 0)
        return int(value != 0) if type == "pred" else value % (1 << width_of(type))
    else:
        raise PtxError(f"cannot read `{literal}` as .{type}")
    return int.from_bytes(struct.pack(">f" if type == "f32" else ">d", value))


def parse_variable(text: str) -> Variable:
    match = _VARIABLE.fullmatch(text.strip())
    space = match and re.search(r"\.(global|const|shared|local|param)\b", match[1])
    type = match and re.search(r"\.([busf](?:8|16|32|64))\b", match[1])
    if not (space and type) or re.search(r"\.(v\d|managed)\b", match[1]):
        raise PtxError(f"unsupported declaration `{text.strip()[:80]}`")
    width = width_of(type[1]) // 8
    values = re.findall(r"[^\s,{}]+", match[4] or "")
    initial = b"".join(bits_of(value, type[1]).to_bytes(width, "little") for value in values)
    count = math.prod(int(n or 0) for n in re.findall(r"\[(\d*)\]", match[3]))
    aligned = re.search(r"\.align\s+(\d+)", match[1].partition(".ptr")[0])
    alignment = int(aligned[1]) if aligned else width
    return Variable(match[2], space[1], count * width or len(initial), alignment, initial)


def parse(text: str) -> Module:
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text).rstrip()
    module, function, depth, position, line = Module(), None, 0, 0, 1
    while position < len(text):
        match = (_STATEMENT if depth else _TOP_LEVEL).match(text, position)
        if not match:
            raise PtxError(f"this is not PTX: {text[position:].strip()[:40]!r}", line)
        position, line = match.end(), line + match[0].count("\n")
        try:
            if depth:
                depth += {"{": 1, "}": -1}.get(match[1], 0)
                if depth and (statement := match[1] or match[2]):
                    function.body.append((line, statement.strip()))
            elif match["setting"]:
                _check_setting(match["setting"], match["value"].strip())
            elif match["end"] == "{":
                function, depth = _function(match["kind"], match["header"], line), 1
                module.functions[function.name] = function
            elif match["variable"]:
                module.variables.append(parse_variable(match["variable"]))
        except PtxError as error:
            raise PtxError(str(error), line) from None
    return module


def _check_setting(name: str, value: str) -> None:
    numbers = tuple(map(int, re.findall(r"\d+", value)))
    if name == "version" and numbers > NEWEST_VERSION:
        raise PtxError(f".version {value} is newer than this driver")
    if name == "address_size" and numbers != (64,):
        raise PtxError("only 64-bit addresses are supported")


def _function(kind: str, header: str, line: int) -> Function:
    results, name, parameters, rest = _HEADER.match(header).groups("")
    directives = {
        directive: [int(n) for n in re.findall(r"\d+", values)]
        for directive, values in re.findall(r"\.(\w+)([\d\s,]*)", rest)
    }
    for unknown in directives.keys() - {
        "maxntid",
        "reqntid",
        "minnctapersm",
        "maxnreg",
        "noreturn",
    }:
        raise PtxError(f"unsupported directive .{unknown}")
    declared = [
        [parse_variable(each) for each in part.split(",") if each.strip()]
        for part in (results, parameters)
    ]
    return Function(name, kind == "entry", *declared, directives, line)
