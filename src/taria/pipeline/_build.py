"""A model on its way to one target, stage by stage."""

import json
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from taria._files import PathLike
from taria._version import __version__
from taria.dsl import f64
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
from taria.targets import GpuLimits, Target
from taria.trace import Graph, decompose, from_tape
from taria.trace._precision import precision_of
from taria.trace._printing import format_graph

Model = Callable[..., Any] | PathLike


def trace_model(model: Model, examples: Sequence[Any] = (), name: str | None = None) -> list[Entry]:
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


class Build:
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
        self._optimizing = optimize
        for entry in entries:
            _check_launch(entry, target)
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
        for transform in CORE_PASSES if self._optimizing else ():
            graph = run_pass(transform, graph)
        return graph

    @cached_property
    def _compilation(self) -> Compilation:
        assert self._target is not None
        if not self._target.has_f64:
            for graph in self._graphs.values():
                _refuse_f64(graph, self._target)
        return Compilation(
            self.stablehlo(locations=True),
            [entry.signature for entry in self.entries],
            self._target,
            kernels=self._plan.kernels,
            flags=self._plan.flags,
            optimize=self._optimizing,
        )


def _check_launch(entry: Entry, target: Target | None) -> None:
    if target is None or not isinstance(target.hardware, GpuLimits):
        return
    for setting in ("block_size", "shared_mem"):
        asked, limit = getattr(entry.signature, setting), getattr(target.hardware, setting)
        if asked is not None and asked > limit:
            raise TargetError(
                f"{setting} is {asked}, but {target.name} ({target.arch}) allows {limit}",
                where=entry.source,
            )


def _refuse_f64(graph: Graph, target: Target) -> None:
    for node in graph.walk():
        if any(value.type.dtype == f64 for value in node.inputs):
            raise TargetError(
                f"{target.name} cannot compute in f64",
                where=node.source,
                hint="use f32, or the cpu, cuda or rocm target",
            )
