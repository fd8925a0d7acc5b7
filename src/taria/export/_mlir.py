"""Helpers that serve both JAX's copy of MLIR and IREE's."""

from collections.abc import Iterator
from typing import Any


def walk(operation: Any) -> Iterator[Any]:
    """Every operation inside this one."""
    for region in operation.regions:
        for block in region:
            for child in block:
                yield child.operation
                yield from walk(child)


def to_text(module: Any, *, locations: bool = False) -> str:
    return module.operation.get_asm(enable_debug_info=locations)
