"""The emitter: DAGs in, one portable StableHLO module out. It knows no hardware."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
from jax.interpreters import mlir
from jaxlib.mlir import ir

from taria.errors import CompileError, SourceLine, UnsupportedError
from taria.export._mlir import rename_symbols, walk
from taria.trace import Granularity, Graph, Node, Op, decompose
from taria.trace._capture import abstract
from taria.trace._composite import bind_composite, composite_names
from taria.trace._evaluate import bind_op, interpret
from taria.trace._graph import placeholder
from taria.trace._precision import precision_of
from taria.trace._source import summary

# Some of JAX's lowerings depend on the platform, so every target gets those of one.
_PLATFORM = "cpu"
_NODE_TAG = re.compile(r"taria_node_(\d+)")


def emit(functions: Mapping[str, Graph], policy: Granularity) -> ir.Module:
    """One public function for each graph. Each op's location is the user's line."""
    graphs = {}
    for name, graph in functions.items():
        with precision_of(graph):
            graphs[name] = decompose(graph, policy)
    names = composite_names(graphs.values())
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.create()
        for name, graph in graphs.items():
            with precision_of(graph):
                part = _emit_function(graph, names)
            _move_functions(part, module, name)
        return module


def _emit_function(graph: Graph, names: Mapping[Op, str]) -> ir.Module:
    tagged: list[Node] = []
    try:
        module = _export(graph, names, tagged)
    except Exception as error:
        raise _blame(graph, names, error) from error
    for operation in walk(module.operation):
        tags = _NODE_TAG.findall(str(operation.location))
        _relocate(operation, tagged[int(tags[-1])].source if tags else None)
    return module


def _export(graph: Graph, names: Mapping[Op, str], tagged: list[Node]) -> ir.Module:
    def bind(node: Node, arrays: Sequence[Any], attributes: dict[str, Any]) -> Sequence[Any]:
        tagged.append(node)
        with jax.named_scope(f"taria_node_{len(tagged) - 1}"):
            if isinstance(node.op, Op):
                return bind_composite(node.op, names[node.op], arrays, attributes)
            return bind_op(node, arrays, attributes)

    function = jax.jit(lambda *arrays: interpret(graph, bind, *arrays), keep_unused=True)
    arguments = map(abstract, graph.input_types)
    exported = jax.export.export(function, platforms=[_PLATFORM])(*arguments)
    module = ir.Module.parse(exported.mlir_module())
    for operation in walk(module.operation):
        if operation.name == "stablehlo.custom_call":
            callee = operation.attributes["call_target_name"].value
            if callee != "shape_assertion":  # The runtime checks sizes against the signature.
                raise CompileError(f"it calls {callee}, which is outside StableHLO")
            operation.erase()
    return module


def _blame(graph: Graph, names: Mapping[Op, str], error: Exception) -> CompileError:
    """Find the node that cannot be lowered, by lowering each one alone."""
    for node in graph.walk():
        inputs = tuple(placeholder(value.type) for value in node.inputs)
        alone = replace(node, inputs=inputs)
        # The graph's inputs come along, since run-time sizes are read from them.
        try:
            _export(Graph((*graph.inputs, *inputs), (alone,), alone.results), names, [])
        except Exception as own_error:
            return UnsupportedError(
                f"{node.op.name} cannot be lowered: {_reason(own_error)}",
                where=node.source,
                hint="compute it outside the model, or write it with other jax.numpy operations",
            )
    return CompileError(f"the model cannot be lowered: {_reason(error)}")


def _reason(error: Exception) -> str:
    return error.message if isinstance(error, CompileError) else summary(error)


def _relocate(operation: Any, source: SourceLine | None) -> None:
    location = ir.Location.file(source.file, source.line, 1) if source else ir.Location.unknown()
    operation.location = location
    for region in operation.regions:
        for block in region:
            for argument in block.arguments:
                argument.set_location(location)


def _move_functions(part: ir.Module, module: ir.Module, name: str) -> None:
    """Move `main` into the module as `name`, and its helpers under names that cannot clash."""
    functions = list(part.body.operations)
    names = {each.sym_name.value: f"{name}.{each.sym_name.value}" for each in functions}
    rename_symbols(ir, functions, names | {"main": name})
    for function in functions:
        if "res_attrs" in function.attributes:  # These only hold JAX's names for the results.
            del function.attributes["res_attrs"]
        module.body.append(function)
