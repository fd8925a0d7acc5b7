"""The one place that joins tracing, optimizing, emitting and compiling."""

import json
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from taria._files import PathLike
from taria._version import __version__
from taria.dsl._entry import Entry, trace_entry
from taria.dsl._model_file import open_model
from taria.errors import ModelError, TargetError
from taria.export._emit import emit
from taria.export._iree import Compilation
from taria.export._mlir import to_text
from taria.optimizers import Registry, default_registry
from taria.optimizers._core import CORE_PASSES
from taria.optimizers._plan import Plan, run_pass
from taria.runtime import Module
from taria.runtime._cache import cached_module
from taria.runtime._container import Manifest, seal
from taria.targets import Target, get_target
from taria.trace import Graph, decompose, from_tape
from taria.trace._precision import precision_of
from taria.trace._printing import format_graph

__all__ = ["compile", "lower"]

_Model = Callable[..., Any] | PathLike


def compile(
    model: _Model,
    *examples: Any,
    target: str = "cpu",
    arch: str | None = None,
    optimize: bool = True,
    registry: Registry = default_registry,
) -> Module:
    """Compile a model, or fetch it from the cache. No device is needed until the first call.

    Args:
        model: A JAX function, a Flax NNX module, or the path of a model file.
        examples: Arguments whose types to compile for, where there are no annotations.
        target: "cpu", "cuda", "rocm", "vulkan" or "metal".
        arch: An architecture of the target. For "cpu" the default is this machine's.
        optimize: If false, drop the passes and kernels that exist only for speed.
        registry: Where the target's optimizers come from.
    """
    resolved = _in_process_target(target, arch)
    return _Build(_trace(model, examples), resolved, optimize, registry).module()


def lower(
    model: _Model,
    *examples: Any,
    target: str | None = None,
    arch: str | None = None,
    optimize: bool = True,
    registry: Registry = default_registry,
) -> str:
    """The portable StableHLO of a model, as text. The arguments are those of `compile`.

    With a target, its passes have run and the ops that it keeps whole are composites.
    A function becomes `@main`, as XLA expects; those of a model file keep their names.
    """
    if target is None and arch is not None:
        raise TargetError(f"the architecture {arch!r} needs a target")
    resolved = None if target is None else _in_process_target(target, arch)
    return _Build(_trace(model, examples, name="main"), resolved, optimize, registry).stablehlo()


def _in_process_target(name: str, arch: str | None) -> Target:
    return get_target(name, "host" if name == "cpu" and arch is None else arch)


def _trace(model: _Model, examples: Sequence[Any] = (), name: str | None = None) -> list[Entry]:
    if isinstance(model, str | os.PathLike):
        if examples:
            raise ModelError("a model file takes no examples: its annotations give the types")
        with open_model(model) as functions:
            return [trace_entry(function, (), name) for name, function in functions.items()]
    if not callable(model):
        raise ModelError(
            f"a model is a function, an NNX module or a path, not a {type(model).__name__}"
        )
    own_name = getattr(model, "__name__", "")
    return [trace_entry(model, examples, name or (own_name if own_name.isidentifier() else "main"))]


class _Build:
    """Traced entry points on their way to one target. Each stage can be looked at."""

    def __init__(
        self,
        entries: Sequence[Entry],
        target: Target | None,
        optimize: bool,
        registry: Registry = default_registry,
    ) -> None:
        self.entries = entries
        self._target = target
        self._core_passes = CORE_PASSES if optimize else ()
        optimizers = registry.optimizers(target) if target else []
        self._plan = Plan([each for each in optimizers if optimize or not each.speed_only])

    def dag(self) -> str:
        return "\n\n".join(format_graph(graph, name) for name, graph in self._graphs.items()) + "\n"

    def stablehlo(self, *, locations: bool = False) -> str:
        module = emit(self._graphs, self._plan.policy)
        with module.context, module.operation.location:
            return to_text(self._plan.run("stablehlo", module), locations=locations)

    def assembly(self) -> dict[str, str]:
        return self._compilation.assembly()

    def module(self) -> Module:
        assert self._target is not None
        manifest = Manifest(
            target=self._target.name,
            arch=self._target.arch,
            driver=self._target.driver,
            functions=tuple(entry.signature for entry in self.entries),
        )
        key = [__version__, json.dumps(manifest.to_json()), *self._compilation.key]
        return cached_module(key, lambda: seal(self._compilation.vmfb(), manifest))

    @cached_property
    def _graphs(self) -> dict[str, Graph]:
        return {entry.signature.name: self._optimize(entry) for entry in self.entries}

    def _optimize(self, entry: Entry) -> Graph:
        graph = from_tape(entry.tape)
        with precision_of(graph):
            if (tape := self._plan.run("tape", entry.tape)) is not entry.tape:
                graph = from_tape(tape)
            graph = self._plan.run("dag", self._simplify(graph))
            graph = self._plan.run("late_dag", decompose(graph, self._plan.policy))
            return self._simplify(graph)

    def _simplify(self, graph: Graph) -> Graph:
        for transform in self._core_passes:
            graph = run_pass(transform, graph)
        return graph

    @cached_property
    def _compilation(self) -> Compilation:
        assert self._target is not None
        signatures = [entry.signature for entry in self.entries]
        stablehlo = self.stablehlo(locations=True)
        return Compilation(stablehlo, signatures, self._target, self._plan.kernels, self._plan.flags)
