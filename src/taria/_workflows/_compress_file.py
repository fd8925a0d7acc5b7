"""`taria.compress_file` and `taria.decompress_file`."""

import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from taria._codecs import Choice, TargetLike
from taria._container import Archive, Entry, Slabs, slabs
from taria._files import PathLike, as_path, atomic_output, check_new_output
from taria._formats import Output, open_contents, raw_layout, writer_for
from taria._workflows._cluster import connect
from taria._workflows._decoding import decode_all
from taria._workflows._encoding import write_trz
from taria._workflows._progress import Progress, counter
from taria._workflows._request import Errors, Request


@dataclass(frozen=True, kw_only=True)
class Compressed:
    """What `compress_file` wrote.

    Attributes:
        size, raw_size: In bytes, of the .trz and of the arrays in it.
        largest_error: The most that any value changed, in the units of an absolute bound.
        largest_bound: The loosest bound of any array. It is infinite for a learned model. With a
            pointwise bound or a PSNR, an array's bound is its largest error.
        exact: The arrays that were kept exact although others were not, each with the reason.
    """

    path: Path
    size: int
    raw_size: int
    largest_error: float
    largest_bound: float
    exact: dict[str, str]

    @property
    def ratio(self) -> float:
        return self.raw_size / self.size


@dataclass(frozen=True, kw_only=True)
class Decompressed:
    """What `decompress_file` wrote. `notes` say what the output's format could not hold."""

    path: Path
    raw_size: int
    notes: list[str]


def compress_file(
    source: PathLike,
    output: PathLike | None = None,
    *,
    abs_error: Errors = None,
    rel_error: Errors = None,
    pointwise_error: Errors = None,
    psnr: Errors = None,
    ratio: Errors = None,
    preset: str = "best",
    fill_value: float | None = None,
    keep_zeros: bool = False,
    quality: float | None = None,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    model: Any = None,
    weights: PathLike | None = None,
    target: TargetLike = "cpu",
    arch: str | None = None,
    scheduler: Any = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Compressed:
    """Compress a file into a .trz, a slab at a time, as `taria compress` does.

    The output appears only once it is whole. The options not listed are those of `compress`.

    Args:
        source: A .npy, .npz, .safetensors, NetCDF, HDF5, FITS, Zarr, PNG, JPEG or raw file.
        output: The default is the source's path with the suffix .trz.
        shape, dtype: Those of a raw file, with the fastest axis last.
        force: Replace the output if it exists.
        progress: It is called with the bytes that are done, and the total.

    Raises:
        FileError: The source cannot be read or kept whole, or the output cannot be written.
        ArgumentError: An option is wrong, or does not suit the arrays.
    """
    request = Request(
        abs_error=abs_error,
        rel_error=rel_error,
        pointwise_error=pointwise_error,
        psnr=psnr,
        ratio=ratio,
        preset=preset,
        fill_value=fill_value,
        keep_zeros=keep_zeros,
        quality=quality,
    )
    source, raw = as_path(source, "the source"), raw_layout(shape, dtype)
    path = _beside(source) if output is None else as_path(output, "the output")
    choice = Choice.of(model, weights, target, arch)
    with open_contents(source, path.parent, raw) as contents:
        check_new_output(path, inputs=[source, *_files(model, weights)], force=force)
        total = sum(math.prod(each.shape) * each.dtype.itemsize for each in contents.sources)
        with connect(scheduler, choice) as cluster, atomic_output(path, replace=force) as file:
            advance = counter(progress, total)
            report = write_trz(
                file, contents, request, choice, measure=True, advance=advance, cluster=cluster
            )
    plans = report.plans
    is_lossy = not choice.main.keeps_bounds or any(each.size for each in request.bounds.values())
    return Compressed(
        path=path,
        size=report.size,
        raw_size=total,
        largest_error=report.largest_error,
        largest_bound=max((plan.entry.bound * plan.scale for plan in plans), default=0.0),
        exact={p.entry.name or "": p.why_exact for p in plans if is_lossy and p.why_exact},
    )


def decompress_file(
    source: PathLike,
    output: PathLike,
    *,
    model: Any = None,
    weights: PathLike | None = None,
    target: TargetLike = "cpu",
    arch: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Decompressed:
    """Restore a .trz, a slab at a time, as `taria decompress` does.

    The output appears only once it is whole. The options are those of `compress_file`.

    Args:
        output: Its suffix names the format: .npy, .npz, .safetensors, .nc, .h5, .fits, .zarr,
            .raw, .png or .jpg.

    Raises:
        StreamError: The source is damaged, or needs another model or a later Taria.
        FileError: The output cannot be written, or its format cannot hold the arrays.
    """
    source, path = as_path(source, "the source"), as_path(output, "the output")
    choice = Choice.of(model, weights, target, arch)
    with closing(Archive(source)) as archive:
        inputs, is_store = [source, *_files(model, weights)], path.suffix.lower() == ".zarr"
        check_new_output(path, inputs=inputs, force=force, is_store=is_store)
        write = writer_for(path, replace=force)
        total = sum(entry.nbytes for entry in archive.entries)
        with decode_all(archive, choice) as chunks:
            advance = counter(progress, total)

            def counted_slabs(entry: Entry) -> Slabs:
                for box, values in slabs(entry, chunks):
                    yield box, values
                    advance(values.nbytes)

            notes = write(Output(path, archive.entries, archive.metadata, counted_slabs))
    return Decompressed(path=path, raw_size=total, notes=notes)


def _beside(file: Path) -> Path:
    named = file if file.name not in ("", "..") else file.resolve()
    return named.with_name(f"{named.stem}.trz") if named.name else Path("root.trz")


def _files(*named: object) -> list[Path]:
    return [Path(each) for each in named if isinstance(each, str | os.PathLike)]
