"""`taria compress` and `taria decompress`."""

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from taria._text import inert
from taria.cli._parse import parse_bounds, parse_number, parse_sizes
from taria.cli._progress import byte_progress
from taria.cli._targets import ArchOption, explain_auto

if TYPE_CHECKING:
    from taria._workflows import Compressed

ModelOption = Annotated[
    str | None,
    typer.Option(help="field, the default; image; a model file; or an exported module."),
]
WeightsOption = Annotated[Path | None, typer.Option(help="In place of the model's own.")]
TargetOption = Annotated[
    str, typer.Option("--target", "-t", help="Where to run: a name from `taria targets`, or auto.")
]
_MAX_LISTED = 100
_FORMATS = ".npy, .npz, .safetensors, NetCDF, HDF5, FITS, Zarr, PNG, JPEG or raw"
_Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]


def compress(
    file: Annotated[Path, typer.Argument(help=f"A {_FORMATS} file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: FILE with the suffix .trz.")
    ] = None,
    rel_errors: Annotated[
        list[str] | None,
        typer.Option(
            "--rel",
            metavar="[NAME=]E",
            help="The largest error, as a share of the range: 0.1% or 1e-3. NAME picks an array.",
        ),
    ] = None,
    abs_errors: Annotated[
        list[str] | None,
        typer.Option(
            "--abs",
            metavar="[NAME=]E",
            help="The largest error, in each array or in the named one.",
        ),
    ] = None,
    pointwise_errors: Annotated[
        list[str] | None,
        typer.Option(
            "--pointwise",
            metavar="[NAME=]E",
            help="The largest error, as a share of each value. Zeros and signs are kept.",
        ),
    ] = None,
    psnrs: Annotated[
        list[str] | None,
        typer.Option("--psnr", metavar="[NAME=]DB", help="The least PSNR, against the range."),
    ] = None,
    ratios: Annotated[
        list[str] | None,
        typer.Option(
            "--ratio", metavar="[NAME=]R", help="The least ratio, at the least error that has it."
        ),
    ] = None,
    preset: Annotated[str, typer.Option(help="best for the smallest file, or fast.")] = "best",
    fill_value: Annotated[
        str | None,
        typer.Option(metavar="NUMBER", help="A value that marks missing data, kept exactly."),
    ] = None,
    keep_zeros: Annotated[bool, typer.Option("--keep-zeros", help="Keep zeros exactly.")] = False,
    shape: Annotated[
        str | None, typer.Option(metavar="Z,Y,X", help="Of a raw file, the fastest axis last.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(help="Of a raw file: such as float32, or >f4 for big-endian.")
    ] = None,
    quality: Annotated[
        float | None,
        typer.Option(help="For a model with a range of rates: from 0 to 1. Default: 0.5."),
    ] = None,
    model: ModelOption = None,
    weights: WeightsOption = None,
    target: TargetOption = "cpu",
    arch: ArchOption = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers do the work."),
    ] = None,
    force: _Force = False,
) -> None:
    """Compress arrays or an image into a .trz: losslessly, within a bound, or with a model."""
    from taria._workflows import compress_file

    explain_auto(target)
    start = time.perf_counter()
    with byte_progress("compressing") as progress:
        result = compress_file(
            file,
            output,
            abs_error=parse_bounds("--abs", abs_errors),
            rel_error=parse_bounds("--rel", rel_errors),
            pointwise_error=parse_bounds("--pointwise", pointwise_errors),
            psnr=parse_bounds("--psnr", psnrs, unit=r"\s*db"),
            ratio=parse_bounds("--ratio", ratios, unit=r"\s*[x×]|\s*:\s*1"),
            preset=preset,
            fill_value=None if fill_value is None else parse_number(fill_value, "the fill value"),
            keep_zeros=keep_zeros,
            quality=quality,
            shape=parse_sizes(shape, "--shape"),
            dtype=dtype,
            model=model,
            weights=weights,
            target=target,
            arch=arch,
            scheduler=scheduler,
            force=force,
            progress=progress,
        )
    print(f"wrote {result.path}: {result.size:,} bytes, from {result.raw_size:,} in the arrays")
    accuracy = _accuracy(result, is_absolute=not (pointwise_errors or psnrs))
    print(f"ratio {result.ratio:,.2f}, {accuracy}, {_speed(result.raw_size, start)}")
    for reason in dict.fromkeys(result.exact.values()):
        names = [name or "the array" for name, own in result.exact.items() if own == reason]
        print(f"kept exact ({reason}): {inert(_listing(names), keep='')}")
    if result.exact and not (result.largest_bound or pointwise_errors or psnrs or ratios):
        print("note: coordinates and integers take only a bound that names them: --abs NAME=E")


def decompress(
    file: Annotated[Path, typer.Argument(help="A .trz file.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="A .npy, .npz, .safetensors, .nc, .h5, .fits, .zarr, .raw, .png or .jpg.",
        ),
    ],
    model: ModelOption = None,
    weights: WeightsOption = None,
    target: TargetOption = "cpu",
    arch: ArchOption = None,
    force: _Force = False,
) -> None:
    """Restore the arrays of a .trz, in the format that the output's suffix names."""
    from taria._workflows import decompress_file

    explain_auto(target)
    start = time.perf_counter()
    with byte_progress("decompressing") as progress:
        result = decompress_file(
            file,
            output,
            model=model,
            weights=weights,
            target=target,
            arch=arch,
            force=force,
            progress=progress,
        )
    total = result.raw_size
    print(f"wrote {output}: {total:,} bytes in the arrays, {_speed(total, start)}")
    for note in result.notes:
        print(f"note: {inert(note)}")


def _listing(names: list[str]) -> str:
    rest = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + f", and {rest:,} more" * (rest > 0)


def _accuracy(result: "Compressed", *, is_absolute: bool) -> str:
    bound = result.largest_bound
    if math.isinf(bound):
        return "no bound on the error"
    if not bound:
        return "largest error 0 (lossless)"
    return f"largest error {result.largest_error:.6g}" + f" (bound {bound:.6g})" * is_absolute


def _speed(total: int, start: float) -> str:
    seconds = time.perf_counter() - start
    return f"{total / seconds / 1e6:,.1f} MB/s ({seconds:.2f} s)"
