"""The codec's compiled module: built once for each target, then shared among threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from numpy.typing import NDArray

from taria._codecs._field._format import WEIGHTS
from taria._codecs._shipped import MODEL_FILES, cached_build
from taria._weights import shipped_path
from taria.runtime import Module, _fork
from taria.runtime._device import CPU_DRIVERS, Result
from taria.targets import Target

SOURCE = MODEL_FILES / "field_model.py"


class Engine:
    """On a CPU a call runs in its caller's thread, so callers spread chunks over the cores."""

    def __init__(self, compile: Callable[[], Module]) -> None:
        self._compile = compile
        self._lock = _fork.Lock()
        self._compiled: Module | None = None
        self._idle: list[Module] = []

    @contextmanager
    def call(self, function: str, *arrays: NDArray[Any]) -> Iterator[list[Result]]:
        module = self._take()
        try:
            with module[function]._results(arrays) as results:
                yield results
        finally:
            if module is not self._compiled:
                self._idle.append(module)

    def _take(self) -> Module:
        with self._lock:
            self._compiled = self._compiled or self._compile()
            if self._compiled._manifest.driver not in CPU_DRIVERS:
                return self._compiled
            return self._idle.pop() if self._idle else self._compiled._on("local-sync")


@cache
def engine_for(target: Target) -> Engine:
    return Engine(partial(cached_build, SOURCE, shipped_path(WEIGHTS), target))
