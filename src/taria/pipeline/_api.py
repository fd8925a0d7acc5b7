"""`taria.compile` and `taria.lower`."""

from typing import Any

from taria.errors import TargetError
from taria.optimizers import Registry, default_registry
from taria.pipeline._build import Build, Model, trace_model
from taria.runtime import Module
from taria.targets import Target, get_target


def compile(
    model: Model,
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
    return Build(trace_model(model, examples), resolved, optimize, registry).module()


def lower(
    model: Model,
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
    return Build(
        trace_model(model, examples, name="main"), resolved, optimize, registry
    ).stablehlo()


def _in_process_target(name: str, arch: str | None) -> Target:
    return get_target(name, "host" if name == "cpu" and arch is None else arch)
