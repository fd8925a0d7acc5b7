"""`taria run`."""

from pathlib import Path
from typing import Annotated

import typer

from taria._files import check_outputs, write_atomically
from taria.errors import ArgumentError
from taria.runtime import TensorType, load


def run(
    file: Annotated[Path, typer.Argument(help="A .vmfb from `taria export`.")],
    function: Annotated[
        str | None, typer.Option("--function", "-f", help="Needed if the module has several.")
    ] = None,
    inputs: Annotated[
        list[Path] | None, typer.Option("--input", "-i", help="A .npy file, once for each input.")
    ] = None,
    outputs: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", help="A .npy file, once for each result. Default: print."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="An IREE device, such as cuda://1. Default: the first.")
    ] = None,
) -> None:
    """Call a function of a compiled module on .npy files."""
    from taria._formats import array_bytes, load_array

    inputs, outputs = inputs or [], outputs or []
    module = load(file, device)
    first, *others = module
    if function is None and others:
        raise ArgumentError(
            f"{file} has several functions: {', '.join(module)}", hint="pick one with --function"
        )
    callee = module[first if function is None else function]
    signature = callee.signature
    if outputs and len(outputs) != len(signature.outputs):
        raise ArgumentError(
            f"{signature.name} has {len(signature.outputs)} result(s), "
            f"but --output names {len(outputs)}",
            hint=f"its signature is {signature}",
        )
    check_outputs(outputs, inputs=[file, *inputs])
    results = callee._call_flat(list(map(load_array, inputs)))
    if not outputs:
        for result in results:
            print(TensorType.of(result), result, sep="\n")
        return
    write_atomically(dict(zip(outputs, map(array_bytes, results), strict=True)))
    for path, result in zip(outputs, results, strict=True):
        print(f"wrote {path}: {TensorType.of(result)}")
