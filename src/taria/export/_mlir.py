"""Helpers that serve both JAX's copy of MLIR and IREE's."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def walk(operation: Any) -> Iterator[Any]:
    """Every operation inside this one."""
    pending = _children(operation)
    while pending:
        yield (child := pending.pop())
        pending += _children(child)


def _children(operation: Any) -> list[Any]:
    """Last first."""
    return [op.operation for region in operation.regions for block in region for op in block][::-1]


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
