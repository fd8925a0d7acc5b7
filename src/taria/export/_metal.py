"""Mending the Metal source that IREE embeds in a module. It has no hook for that."""

import re
import struct
from collections.abc import Iterator

import numpy as np
from flatbuffers.table import Table
from iree.compiler import ir

from taria.export._mlir import walk

# IREE's runtime compiles with fast math, which assumes that no value is a NaN or an infinity.
_SAFE_MATH = "#pragma METAL fp math_mode(safe)\n"
_ARGUMENTS = re.compile(r"(struct spvDescriptorSetBuffer0\n\{\n)(.*?)(\};)", re.DOTALL)
# An executable is a header, which has the length of the rest, and then a FlatBuffer.
_LENGTH_AT, _HEADER = 8, 64
# The numbers of fields in IREE's metal_executable_def.fbs.
_PIPELINES, _LIBRARIES = 0, 1
_LIBRARY_ORDINAL, _BINDING_FLAGS = 0, 6
_SOURCE, _CODE = 0, 1


def mend_metal(module: ir.Module, *, sources: dict[bytes, bytes]) -> None:
    """Edit a module at `hal`. `sources` gets each new source, by the one that it replaces."""
    for binary in (each for each in walk(module) if each.name == "hal.executable.binary"):
        data = bytearray(np.asarray(binary.attributes["data"]).tobytes())
        for source, bindings in list(kernels_in(data)):
            old = code_of(source)
            sources[old] = (_SAFE_MATH + _without_gaps(old.decode(), bindings)).encode()
            _replace_code(data, source, sources[old])
        type = ir.VectorType.get([len(data)], ir.IntegerType.get_signless(8), loc=binary.location)
        binary.attributes["data"] = ir.DenseElementsAttr.get(np.frombuffer(data, "i1"), type=type)


def _without_gaps(source: str, bindings: int) -> str:
    """Declare the buffers that a kernel does not use, too.

    The runtime sets every one by its number, and Metal rejects a number that was not declared.
    """

    def complete(found: re.Match[str]) -> str:
        lines = found[2].splitlines(keepends=True)
        missing = set(range(bindings)) - set(map(_number, lines))
        lines += [f"    device uint* _unused_{n} [[id({n})]];\n" for n in missing]
        return found[1] + "".join(sorted(lines, key=_number)) + found[3]

    return _ARGUMENTS.sub(complete, source)


def _number(declaration: str) -> int:
    return int(re.findall(r"\[\[id\((\d+)\)\]\]", declaration)[0])


def kernels_in(data: bytearray) -> Iterator[tuple[Table, int]]:
    """Each kernel of an executable: the table that has its source, and its number of buffers."""
    root = Table(data, _HEADER + struct.unpack_from("<I", data, _HEADER)[0])
    libraries = _tables(root, _LIBRARIES)
    for pipeline in _tables(root, _PIPELINES):
        place = _place(pipeline, _LIBRARY_ORDINAL)
        library = libraries[struct.unpack_from("<I", data, pipeline.Pos + place)[0] if place else 0]
        if place := _place(library, _SOURCE):  # One that was compiled ahead may have no source.
            source = Table(data, library.Indirect(library.Pos + place))
            yield source, pipeline.VectorLen(_place(pipeline, _BINDING_FLAGS))


def code_of(source: Table) -> bytes:
    return source.String(source.Pos + _place(source, _CODE))


def _replace_code(data: bytearray, source: Table, code: bytes) -> None:
    """A FlatBuffer's offsets point forwards, so a longer string can go at its end."""
    field = source.Pos + _place(source, _CODE)
    data += bytes(-len(data) % 4)
    struct.pack_into("<I", data, field, len(data) - field)
    data += struct.pack("<I", len(code)) + code + bytes(8 - (len(data) + 4 + len(code)) % 8)
    struct.pack_into("<Q", data, _LENGTH_AT, len(data) - _HEADER)


def _place(table: Table, field: int) -> int:
    """Where a field lies in its table, or 0 if it has its default."""
    return table.Offset(4 + 2 * field)


def _tables(table: Table, field: int) -> list[Table]:
    first, count = table.Vector(_place(table, field)), table.VectorLen(_place(table, field))
    return [Table(table.Bytes, table.Indirect(first + 4 * n)) for n in range(count)]
