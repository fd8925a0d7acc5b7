"""The codec's compiled module: built once for each target, then shared among threads."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from taria.runtime import Module
from taria.runtime._cache import cached_module
from taria.runtime._device import CPU_DRIVERS, Result
from taria.targets import Target

_PACKAGE = Path(__file__).parents[2]
_TOOLS = ("jax", "jaxlib", "iree-base-compiler", "iree-base-runtime")


class Engine:
    """On a CPU a call runs in its caller's thread, so callers spread chunks over the cores."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._is_cpu = target.driver in CPU_DRIVERS
        self._lock = threading.Lock()
        self._compiled: Module | None = None
        self._idle: list[Module] = []

    @contextmanager
    def call(self, function: str, *arrays: NDArray[Any]) -> Iterator[list[Result]]:
        module = self._take()
        try:
            with module[function]._results(arrays) as results:
                yield results
        finally:
            if self._is_cpu:
                self._idle.append(module)

    def _take(self) -> Module:
        with self._lock:
            if self._compiled is None:
                self._compiled = cached_module(_key(self._target), self._compile)
            if not self._is_cpu:
                return self._compiled
            if self._idle:
                return self._idle.pop()
            return Module(bytes(self._compiled), device="local-sync")

    def _compile(self) -> bytes:
        from taria.codecs import field_model  # These import JAX.
        from taria.pipeline._build import Build
        from taria.pipeline._trace import trace_model

        return bytes(Build(trace_model(field_model.__file__), self._target).module(cached=False))


@cache
def engine_for(target: Target) -> Engine:
    return Engine(target)


def _key(target: Target) -> list[str]:
    """All that the module depends on, found without tracing it."""
    sources = hashlib.sha256()
    for path in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.glob("_weights/field-*")]):
        sources.update(path.read_bytes())
    return ["field", sources.hexdigest(), repr(target), *map(version, _TOOLS)]
