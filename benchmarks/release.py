"""Time `taria compress` and `decompress` beside an earlier revision, with their peak memory.

    python benchmarks/release.py [--revision 4648fbc] [--megabytes 256] [--rounds 5]

Each command is a process of its own, and the two revisions take turns. A first round, which is
not counted, fills each one's compile cache. Times are medians, and memory is the largest.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

import numpy as np
from large_file import smooth_blocks, taria

ROOT = Path(__file__).absolute().parents[1]
CASES = {
    "field.npy": "--rel 1e-3",
    "fast.npy": "--rel 1e-3 --preset fast",
    "sparse.npy": "--rel 1e-3 --preset fast",
    "field.nc": "--abs 1e-2 --preset fast",
    "field.h5": "--abs 1e-2 --preset fast",
    "field.zarr": "--abs 1e-2 --preset fast",
    "unsigned.fits": "--preset fast",
    "many.nc": "--rel 1e-3",
    "many.h5": "--rel 1e-3",
    "photo.png": "--preset fast",
    "tiny.npy": "",
}


def write_inputs(megabytes: float) -> None:
    """Large fields in each format, and files of 1,000 small variables with 8 attributes each."""
    import h5py
    import netCDF4
    import zarr
    from astropy.io import fits
    from PIL import Image

    shape = (round((megabytes * 1e6 / 4) ** (1 / 3)),) * 3
    field = np.concatenate(list(smooth_blocks(shape))).reshape(shape)
    for name, values in {"field": field, "fast": field, "tiny": field[0, :9, :9]}.items():
        np.save(name, values)
    np.save("sparse", np.maximum(field - 1.4, 0) ** 4)
    fits.writeto("unsigned.fits", (1000 * (field + 2)).astype("u2"))
    colours = (80 * (field.ravel()[: 3 << 22] + 1.5)).astype("u1")
    Image.fromarray(np.resize(colours, (2048, 2048, 3))).save("photo.png")
    chunks = (1, *shape[1:])
    zarr.create_array("field.zarr", data=field, chunks=chunks)
    attributes = {f"text{n}": "some words" for n in range(6)} | {"low": 1.5, "range": [1, 2]}
    many = {f"v{n}": field[n % len(field), :30, :30] for n in range(1000)}
    for name, arrays in {"field": {"v": field}, "many": many}.items():
        with h5py.File(f"{name}.h5", "w") as hdf5, netCDF4.Dataset(f"{name}.nc", "w") as netcdf:
            for key, values in arrays.items():
                own = chunks if values is field else None
                hdf5.create_dataset(key, data=values, chunks=own).attrs.update(attributes)
                axes = "zyx"[: values.ndim]
                for axis, size in zip(axes, values.shape, strict=True):
                    if axis not in netcdf.dimensions:
                        netcdf.createDimension(axis, size)
                variable = netcdf.createVariable(key, "f4", tuple(axes), chunksizes=own)
                variable.setncatts(attributes)
                variable[:] = values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--revision", default="4648fbc", help="the default is release 0.1.0")
    parser.add_argument("--megabytes", type=float, default=256, help="the size of a large field")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("cases", nargs="*", default=list(CASES), help="the default is all")
    options = parser.parse_args()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", options.revision, "src"])
    print("| Input | Command | Seconds | Of the earlier | Peak MB | Of the earlier |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        subprocess.run(["tar", "x"], input=archive, check=True)
        sources = {"now": ROOT / "src", "earlier": Path(directory, "src")}
        # An installed package has its bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(directory, "bytecode"))
        # In a process of its own, because a child's peak memory is never below its parent's.
        with multiprocessing.Pool(1) as pool:
            pool.apply(write_inputs, [options.megabytes])
        for name in options.cases:
            commands = {
                "compress": (name, "-o", "a.trz", *CASES[name].split()),
                "decompress": ("a.trz", "-o", f"back{Path(name).suffix}"),
            }
            runs = defaultdict(list)
            for turn in range(options.rounds + 1):
                for revision in sorted(sources, reverse=turn % 2 == 1):
                    os.environ["PYTHONPATH"] = str(sources[revision])
                    for command, arguments in commands.items():
                        runs[command, revision].append(taria(command, *arguments, "--force"))
            for command in commands:
                (seconds, peak), (old_seconds, old_peak) = (
                    summary(runs[command, revision][1:]) for revision in sources
                )
                print(
                    f"| `{name}` | {command} | {seconds:.2f} | {seconds / old_seconds:.2f} "
                    f"| {peak / 1e6:.0f} | {peak / old_peak:.2f} |",
                    flush=True,
                )


def summary(runs: list[tuple[float, int]]) -> tuple[float, int]:
    seconds, peaks = zip(*runs, strict=True)
    return statistics.median(seconds), max(peaks)


if __name__ == "__main__":
    main()
