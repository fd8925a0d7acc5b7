"""`taria compress` and `taria decompress`."""

import math
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from taria._files import InputFile, atomic_output
from taria.cli._paths import check_new_output
from taria.cli._progress import byte_progress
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
_Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]


def compress(
    file: Annotated[Path, typer.Argument(help="A .npy, .npz, .safetensors, PNG or JPEG file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: FILE with the suffix .trz.")
    ] = None,
    rel_error: Annotated[
        float | None,
        typer.Option("--rel", help="The largest error, as a fraction of each array's range."),
    ] = None,
    abs_error: Annotated[float | None, typer.Option("--abs", help="The largest error.")] = None,
    preset: Annotated[str, typer.Option(help="best for the smallest file, or fast.")] = "best",
    fill_value: Annotated[
        str | None,
        typer.Option(metavar="NUMBER", help="A value that marks missing data, kept exactly."),
    ] = None,
    keep_zeros: Annotated[bool, typer.Option("--keep-zeros", help="Keep zeros exactly.")] = False,
    model: ModelOption = None,
    weights: WeightsOption = None,
    target: TargetOption = "cpu",
    force: _Force = False,
) -> None:
    """Compress arrays or an image into a .trz: losslessly, within a bound, or with a model."""
    from taria.codecs._bounds import Request
    from taria.codecs._choice import Choice
    from taria.codecs._formats import read_contents
    from taria.codecs._writer import write_trz

    request = Request(
        abs_error=abs_error,
        rel_error=rel_error,
        preset=preset,
        fill_value=None if fill_value is None else _parse_number(fill_value),
        keep_zeros=keep_zeros,
    )
    choice, start = Choice.of(model, weights, target), time.perf_counter()
    with closing(InputFile(file)) as source:
        output = output or file.with_suffix(".trz")
        sources, metadata = read_contents(source, scratch=output.parent)
        check_new_output(output, inputs=[file, *_files(model, weights)], force=force)
        total = sum(math.prod(each.shape) * each.dtype.itemsize for each in sources)
        with (
            byte_progress("compressing", total) as advance,
            atomic_output(output, replace=force) as trz,
        ):
            report = write_trz(
                trz, sources, request, choice, metadata=metadata, measure=True, advance=advance
            )
    print(f"wrote {output}: {report.size:,} bytes, from {total:,} in the arrays")
    print(f"ratio {total / report.size:,.2f}, {_accuracy(report)}, {_speed(total, start)}")


def decompress(
    file: Annotated[Path, typer.Argument(help="A .trz file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .npy, .npz, .safetensors, PNG or JPEG file.")
    ],
    model: ModelOption = None,
    weights: WeightsOption = None,
    target: TargetOption = "cpu",
    force: _Force = False,
) -> None:
    """Restore the arrays of a .trz, in the format that the output's suffix names."""
    from taria.codecs._archive import Archive, slabs
    from taria.codecs._choice import Choice
    from taria.codecs._formats import Output, writer_for

    choice, start = Choice.of(model, weights, target), time.perf_counter()
    with closing(Archive(file)) as archive:
        check_new_output(output, inputs=[file, *_files(model, weights)], force=force)
        write = writer_for(output)
        total = sum(entry.nbytes for entry in archive.entries)
        with (
            archive.decode_all(choice) as chunks,
            byte_progress("decompressing", total) as advance,
            atomic_output(output, replace=force) as restored,
        ):

            def counted_slabs(entry: "Entry") -> "Slabs":
                for box, values in slabs(entry, chunks):
                    yield box, values
                    advance(values.nbytes)

            write(Output(output, restored, archive.entries, archive.metadata, counted_slabs))
    print(f"wrote {output}: {total:,} bytes in the arrays, {_speed(total, start)}")


def _files(*named: str | Path | None) -> list[Path]:
    return [Path(each) for each in named if each]


def _parse_number(text: str) -> float:
    """A float would round a 64-bit integer."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    raise ArgumentError(f"the fill value must be a number, not {text!r}")


def _accuracy(report: "Report") -> str:
    bound = max((entry.bound for entry in report.entries), default=0.0)
    if math.isinf(bound):
        return "no bound on the error"
    if not bound:
        return "largest error 0 (lossless)"
    return f"largest error {report.largest_error:.6g} (bound {bound:.6g})"


def _speed(total: int, start: float) -> str:
    seconds = time.perf_counter() - start
    return f"{total / seconds / 1e6:,.1f} MB/s ({seconds:.2f} s)"
