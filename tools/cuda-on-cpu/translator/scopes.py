"""Giving each name in a kernel its meaning, and inlining the functions that it calls."""

import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace

from syntax import Function, Module, PtxError, Variable, parse_variable, width_of

_INSTRUCTION = re.compile(r"(?:@(!?)(\S+)\s+)?([\w.:]+)\s*(.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_SUM = re.compile(r"([\w$%]+)\s*(?:\+\s*(-?\s*\w+)|(-\s*\w+))?")


@dataclass(eq=False)
class Register:
    width: int


class Label:
    pass


@dataclass
class Negated:
    predicate: Register


@dataclass
class Address:
    base: "Register | Variable | str"
    displacement: int


# A string is a constant, a special register or "_". A list is {a, b}, and a tuple is a|b.
Operand = Register | Variable | Label | Negated | Address | str | list | tuple


@dataclass
class Statement:
    opcode: str
    operands: list[Operand]
    guard: Register | Negated | None
    line: int


def flatten(kernel: Function, module: Module) -> list[Statement | Label]:
    outermost = {each.name: each for each in (*module.variables, *kernel.parameters)}
    body = _expand(kernel, module, ChainMap(outermost), None, ())
    return [*body, Statement("exit", [], None, 0)]


def _expand(
    function: Function, module: Module, scope: ChainMap, end: Label | None, callers: tuple[str, ...]
) -> Iterator[Statement | Label]:
    labels = iter(_labels_by_scope(function))
    scope = scope.new_child(next(labels))
    for line, text in function.body:
        try:
            if text == "{":
                scope = scope.new_child(next(labels))
            elif text == "}":
                scope = scope.parents
            elif text.endswith(":"):
                yield scope[text[:-1].strip()]
            elif text.startswith("."):
                _declare(text, scope)
            else:
                statement = _statement(text, line, scope)
                if statement.opcode in ("call", "call.uni"):
                    yield from _inline(statement, module, (*callers, function.name))
                elif end and statement.opcode in ("ret", "ret.uni"):
                    yield replace(statement, opcode="bra", operands=[end])
                else:
                    yield statement
        except PtxError as error:
            raise PtxError(str(error), error.line or line) from None


def _labels_by_scope(function: Function) -> list[dict]:
    """For the body and then each pair of braces, in the order of their opening."""
    scopes = [{}]
    open_scopes = scopes[:]
    for _, text in function.body:
        if text == "{":
            scopes.append({})
            open_scopes.append(scopes[-1])
        elif text == "}":
            open_scopes.pop()
        elif text.endswith(":"):
            open_scopes[-1][text[:-1].strip()] = Label()
    return scopes


def _declare(text: str, scope: ChainMap) -> None:
    if match := re.fullmatch(r"\.reg\s*\.(pred|b?[busf](?:8|16|32|64)(?:x2)?)\s+([^.]*)", text):
        for name, count in re.findall(r"([\w$%]+)(?:<(\d+)>)?", match[2]):
            for suffix in range(int(count)) if count else [""]:
                scope[f"{name}{suffix}"] = Register(width_of(match[1]))
    elif not text.startswith(".pragma"):
        variable = parse_variable(text)
        if variable.space == "param":  # An argument of a call belongs to one thread.
            variable.space = "local"
        scope[variable.name] = variable


def _statement(text: str, line: int, scope: ChainMap) -> Statement:
    if not (match := _INSTRUCTION.fullmatch(text)):
        raise PtxError(f"cannot read `{text}`")
    negation, guard, opcode, rest = match.groups()
    operands = [_operand(each.strip(), scope) for each in _OPERAND.findall(rest)]
    return Statement(opcode, operands, guard and _operand(negation + guard, scope), line)


def _operand(text: str, scope: ChainMap) -> Operand:
    if text[0] in "{(":
        return [_operand(each, scope) for each in re.findall(r"[^\s,]+", text[1:-1])]
    if text[0] == "!":
        return Negated(_operand(text[1:], scope))
    if "|" in text:
        return tuple(_operand(each.strip(), scope) for each in text.split("|"))
    if text[0] == "[" and (match := _SUM.fullmatch(text[1:-1].strip())):
        displacement = int((match[2] or match[3] or "0").replace(" ", ""), 0)
        return Address(scope.get(match[1], match[1]), displacement)
    return scope.get(text, text)


def _inline(
    call: Statement, module: Module, callers: tuple[str, ...]
) -> Iterator[Statement | Label]:
    names = [each for each in call.operands if not isinstance(each, list)]
    callee = module.functions.get(names[0])
    if not callee or callee.name in callers or call.guard:
        raise PtxError(f"unsupported call of {names[0]}: undefined, recursive or predicated")
    actual = [value for each in call.operands if isinstance(each, list) for value in each]
    formal = [each.name for each in (*callee.results, *callee.parameters)]
    if len(actual) != len(formal) or not all(isinstance(each, Variable) for each in actual):
        raise PtxError(f"the arguments of {callee.name} must be .param variables, one for each")
    scope = ChainMap(
        dict(zip(formal, actual, strict=False)), {each.name: each for each in module.variables}
    )
    end = Label()
    yield from _expand(callee, module, scope, end, callers)
    yield end
