"""Helpers that serve both JAX's copy of MLIR and IREE's."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any


def walk(operation: Any) -> list[Any]:
    """Every operation inside this one, each before those inside it."""
    found: list[Any] = []
    ir = import_module(type(operation.operation).__module__)  # The bindings that own it.

    def visit(each: Any) -> Any:
        found.append(each)
        return ir.WalkResult.ADVANCE

    operation.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found[1:]


def to_text(module: Any, *, locations: bool = False) -> str:
    return module.operation.get_asm(enable_debug_info=locations)


def rename_symbols(ir: Any, operations: Sequence[Any], names: Mapping[str, str]) -> None:
    """Rename some of a module's symbols, and their uses. `ir` is the bindings that own them."""
    for operation in operations:
        old = operation.attributes["sym_name"].value if "sym_name" in operation.attributes else ""
        if old in names:
            for user in operations:
                ir.SymbolTable.replace_all_symbol_uses(old, names[old], user)
            ir.SymbolTable.set_symbol_name(operation, names[old])
