"""`taria compress` and `taria decompress`."""

import math
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from taria._files import atomic_output
from taria.cli._parse import parse_bounds, parse_dtype, parse_number, parse_sizes
from taria.cli._paths import check_new_output
from taria.cli._progress import byte_progress
from taria.cli._targets import ArchOption, explain_auto
from taria.errors import ArgumentError

if TYPE_CHECKING:
    from taria.codecs._archive import Slabs
    from taria.codecs._header import Entry
    from taria.codecs._writer import Report

ModelOption = Annotated[
    str | None,
    typer.Option(help="field, the default; image; a model file; or an exported module."),
]
WeightsOption = Annotated[Path | None, typer.Option(help="In place of the model's own.")]
TargetOption = Annotated[
    str, typer.Option("--target", "-t", help="Where to run: a name from `taria targets`, or auto.")
]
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
            help="The largest error, as a fraction of each array's range, or of the named one's.",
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
    from taria.codecs._bounds import Request
    from taria.codecs._choice import Choice
    from taria.codecs._cluster import connect
    from taria.codecs._formats import Layout, open_contents
    from taria.codecs._writer import write_trz

    request = Request(
        abs_error=parse_bounds("--abs", abs_errors),
        rel_error=parse_bounds("--rel", rel_errors),
        preset=preset,
        fill_value=None if fill_value is None else parse_number(fill_value, "the fill value"),
        keep_zeros=keep_zeros,
    )
    if (shape is None) != (dtype is None):
        raise ArgumentError("a raw file needs both --shape and --dtype")
    raw = Layout(tuple(parse_sizes(shape, "--shape") or ()), parse_dtype(dtype)) if dtype else None
    explain_auto(target)
    choice, start = Choice.of(model, weights, target, arch), time.perf_counter()
    output = output or _beside(file)
    with open_contents(file, output.parent, raw) as (sources, metadata):
        check_new_output(output, inputs=[file, *_files(model, weights)], force=force)
        total = sum(math.prod(each.shape) * each.dtype.itemsize for each in sources)
        with (
            connect(scheduler, choice) as cluster,
            byte_progress("compressing", total) as advance,
            atomic_output(output, replace=force) as trz,
        ):
            report = write_trz(
                trz,
                sources,
                request,
                choice,
                metadata=metadata,
                measure=True,
                advance=advance,
                cluster=cluster,
            )
    print(f"wrote {output}: {report.size:,} bytes, from {total:,} in the arrays")
    print(f"ratio {total / report.size:,.2f}, {_accuracy(report)}, {_speed(total, start)}")
    has_bound = any(bound.size for bound in request.bounds.values())
    if has_bound and not report.largest_bound and any(each.is_exact for each in sources):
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
    from taria.codecs._archive import Archive, slabs
    from taria.codecs._attributes import attributes_of
    from taria.codecs._choice import Choice
    from taria.codecs._formats import Output, keeps_attributes, writer_for

    explain_auto(target)
    choice, start = Choice.of(model, weights, target, arch), time.perf_counter()
    with closing(Archive(file)) as archive:
        inputs, is_store = [file, *_files(model, weights)], output.suffix.lower() == ".zarr"
        check_new_output(output, inputs=inputs, force=force, is_store=is_store)
        write = writer_for(output, replace=force)
        names = {name for entry in archive.entries for name in attributes_of(entry.metadata)}
        total = sum(entry.nbytes for entry in archive.entries)
        with archive.decode_all(choice) as chunks, byte_progress("decompressing", total) as advance:

            def counted_slabs(entry: "Entry") -> "Slabs":
                for box, values in slabs(entry, chunks):
                    yield box, values
                    advance(values.nbytes)

            write(Output(output, archive.entries, archive.metadata, counted_slabs))
    print(f"wrote {output}: {total:,} bytes in the arrays, {_speed(total, start)}")
    if names and not keeps_attributes(output):
        packing = ", and packed values stay packed" * bool(names & {"scale_factor", "add_offset"})
        print(f"note: a {output.suffix} has no attributes{packing}")


def _beside(file: Path) -> Path:
    named = file if file.name not in ("", "..") else file.resolve()
    return named.with_name(f"{named.stem}.trz") if named.name else Path("root.trz")


def _files(*named: str | Path | None) -> list[Path]:
    return [Path(each) for each in named if each]


def _accuracy(report: "Report") -> str:
    bound = report.largest_bound
    if math.isinf(bound):
        return "no bound on the error"
    if not bound:
        return "largest error 0 (lossless)"
    return f"largest error {report.largest_error:.6g} (bound {bound:.6g})"


def _speed(total: int, start: float) -> str:
    seconds = time.perf_counter() - start
    return f"{total / seconds / 1e6:,.1f} MB/s ({seconds:.2f} s)"
