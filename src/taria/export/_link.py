"""Joining units that were compiled apart, at IREE's `hal` stage."""

from collections.abc import Sequence

from iree.compiler import ir

from taria.export._mlir import rename_symbols, to_text


def link(units: Sequence[bytes]) -> str:
    """Each unit keeps its own globals and device code. Only public functions keep their names."""
    with ir.Context():
        first, *others = map(ir.Module.parse, units)
        for number, unit in enumerate(others, start=1):
            operations = list(unit.body.operations)
            private = [
                each.attributes["sym_name"].value
                for each in operations
                if "sym_name" in each.attributes
                and ir.SymbolTable.get_visibility(each).value != "public"
            ]
            rename_symbols(ir, operations, {name: f"unit{number}_{name}" for name in private})
            for operation in operations:
                first.body.append(operation)
        return to_text(first)
