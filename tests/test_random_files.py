"""A lossless trip of random NetCDF and HDF5 structures, as those formats' own tools judge it."""

import re
import shutil
import subprocess

import pytest
import random_files
from support import extended, require, slow

import taria

pytestmark = pytest.mark.usefixtures("small_chunks")
SEEDS = [range(15), extended(range(15, 100)), slow(range(100, 1000))]


def output_of(*command):
    require(command[0], shutil.which(command[0]), f"there is no {command[0]}")
    run = subprocess.run(command, capture_output=True)
    assert run.returncode == 0, run
    return run.stdout.decode("latin-1")


def round_trip(path):
    trz = taria.compress_file(path).path
    return taria.decompress_file(trz, path.with_stem(f"{path.stem}-back")).path


def ncdump(path):
    """With how each variable is stored, but not the version of the library that wrote it."""
    storage = ["-s"] * ("cdf5" not in output_of("ncdump", "-k", path))  # It fails on CDF-5.
    lines = output_of("ncdump", *storage, "-n", "a", "-p", "9,17", path).splitlines()
    return [line for line in lines if not re.search(":_(NCProperties|SuperblockVersion)", line)]


def h5dump(path):
    """In the order of creation. The addresses of objects may differ."""
    text = output_of("h5dump", "--sort_by=creation_order", "--width=0", "-m", "%.17g", path)
    return re.sub(r'(DATASET|GROUP) (\d+ )?"[^"]*\.h5|(DATASET|GROUP) \d+', "", text).splitlines()[
        1:
    ]


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
def test_netcdf(tmp_path, seeds):
    require("ncdump", shutil.which("ncgen"), "there is no ncgen")
    for seed in seeds:
        random_files.write_netcdf(path := tmp_path / f"{seed}.nc", seed)
        assert ncdump(round_trip(path)) == ncdump(path), seed


@pytest.mark.parametrize("seeds", SEEDS, ids=str)
def test_hdf5(tmp_path, seeds):
    for seed in seeds:
        random_files.write_hdf5(path := tmp_path / f"{seed}.h5", seed)
        back = round_trip(path)
        output_of("h5diff", path, back)
        assert h5dump(back) == h5dump(path), seed  # h5diff passes over differences of type.
