"""Compiled modules, kept on disk between processes."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs

from taria._files import make_directory, read_bytes, write_atomically
from taria.errors import FileError, ModuleError
from taria.runtime._module import Module


def cache_directory() -> Path:
    return Path(os.environ.get("TARIA_CACHE_DIR") or platformdirs.user_cache_dir("taria"))


def cached_module(key: Sequence[str], build: Callable[[], bytes]) -> Module:
    """The module stored under `key`, which must name all that `build` depends on.

    Entries appear atomically, so processes can share a cache. A damaged entry is built again,
    and a cache that cannot be written only costs time.
    """
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    path = cache_directory() / "modules" / f"{name}.vmfb"
    with contextlib.suppress(FileError, ModuleError):
        return Module(read_bytes(path))
    data = build()
    with contextlib.suppress(FileError):
        make_directory(path.parent)
        write_atomically({path: data})
    return Module(data)
