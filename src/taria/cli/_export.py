"""`taria export`."""

import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from numpy.typing import NDArray

from taria._files import write_atomically
from taria.cli._paths import check_outputs, read_array
from taria.errors import ArgumentError, DeviceError, FileError
from taria.runtime._signature import Signature, check_flat_call
from taria.targets import get_target

if TYPE_CHECKING:
    from taria.pipeline._build import Build


class Stage(StrEnum):
    DAG = "dag"
    STABLEHLO = "stablehlo"
    ASM = "asm"


def export(
    model: Annotated[Path, typer.Argument(help="A .taria or .py model file.")],
    target: Annotated[
        str, typer.Option("--target", "-t", help="cpu, cuda, rocm, vulkan or metal.")
    ] = "cpu",
    arch: Annotated[
        str | None, typer.Option(help="An architecture from `taria targets`, or host for cpu.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Default: MODEL's name with .vmfb, in this directory."),
    ] = None,
    emit: Annotated[
        Stage | None, typer.Option(help="Print this stage, or write it to -o, and no module.")
    ] = None,
    optimize: Annotated[
        bool, typer.Option(help="Use the passes and kernels that exist only for speed.")
    ] = True,
    verify: Annotated[
        bool, typer.Option("--verify", help="Run the module against JAX before writing it.")
    ] = False,
    inputs: Annotated[
        list[Path] | None,
        typer.Option("--input", "-i", help="A .npy input for --verify, in place of random ones."),
    ] = None,
) -> None:
    """Compile a model file's entry points into one .vmfb."""
    if inputs and not verify:
        raise ArgumentError("--input is for --verify", hint="to call a module, use `taria run`")
    hardware = get_target(target, arch)
    if output is None and emit is None:
        output = Path(f"{model.stem}.vmfb")
    if output:
        check_outputs([output], inputs=[model, *(inputs or [])])
        if output.suffix.lower() in (".py", ".taria"):
            raise FileError(f"{output} is named like a model file, so it is not written")

    from taria.pipeline._build import Build, trace_model  # JAX takes a second to import.

    with redirect_stdout(sys.stderr):  # What a model prints must not mix with --emit.
        build = Build(trace_model(model), hardware, optimize)
        findings = _verify(build, inputs or []) if verify else []
        content = _stage_text(build, emit).encode() if emit else bytes(build.module())
    for finding in findings:
        print(finding, file=sys.stdout if output else sys.stderr)
    if output is None:
        sys.stdout.write(content.decode())
        return
    write_atomically({output: content})
    names = ", ".join(entry.signature.name for entry in build.entries)
    print(f"wrote {output}: {names} for {hardware.name} ({hardware.arch}), {len(content):,} bytes")


def _stage_text(build: "Build", stage: Stage) -> str:
    match stage:
        case Stage.DAG:
            return build.dag()
        case Stage.STABLEHLO:
            return build.stablehlo()
        case Stage.ASM:
            return "\n".join(build.assembly().values())


def _verify(build: "Build", paths: list[Path]) -> list[str]:
    """Given inputs go to each function that they fit. The others get random ones."""
    from taria.pipeline._verify import verify

    module, arrays = build.module(), list(map(read_array, paths))
    fitting = [name for name in module if arrays and _fit(arrays, module.signatures[name])]
    if arrays and not fitting:
        signatures = "; ".join(map(str, module.signatures.values()))
        raise ArgumentError("the --input files fit no function", hint=f"the model has {signatures}")
    try:
        module._open()
    except DeviceError as error:
        return [f"NOT verified: no device here can run the module ({error.message})"]
    findings = []
    for entry in build.entries:
        name = entry.signature.name
        verify(module, entry, arrays if name in fitting else None)
        kind = "the given" if name in fitting else "random"
        findings.append(f"verified {name}: on {kind} inputs, {module.target} agrees with JAX")
    return findings


def _fit(arrays: list[NDArray[Any]], signature: Signature) -> bool:
    try:
        check_flat_call(signature, arrays)
    except ArgumentError:
        return False
    return True
