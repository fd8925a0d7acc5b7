import os
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings
from support import FIELDS, require, require_vulkan

from taria.cli import main
from taria.codecs import _field, _grid

# XLA is only the reference here, and optimizing its many tiny programs would double the run.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Workers share it, so that one of them compiles the field codec for all."""
    own = tmp_path_factory.getbasetemp()
    directory = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "TARIA_CACHE_DIR", str(directory))
        yield


@pytest.fixture(params=["cpu", "vulkan"])
def runnable(request):
    """Each target that the tests execute."""
    if request.param == "vulkan":
        require_vulkan()
    return request.param


@pytest.fixture
def fields():
    require("data", FIELDS.is_dir(), f"there is no {FIELDS}")
    return {path.stem: np.load(path) for path in sorted(FIELDS.rglob("*.npy"))}


@pytest.fixture
def small_chunks(monkeypatch):
    """Many chunks, and several slabs, from small arrays."""
    monkeypatch.setattr(_field, "CHUNK_VALUES", 256)
    monkeypatch.setattr(_grid, "SLAB_BYTES", 2500)


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run a command in an empty directory. Any exception but an exit fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return Outcome(exit.value.code, *capfd.readouterr())

    return run
