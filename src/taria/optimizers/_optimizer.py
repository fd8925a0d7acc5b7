"""What an optimizer supplies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from jax.extend.core import ClosedJaxpr

from taria.lang import KernelChoice
from taria.trace import Granularity, Graph, Op

Phase = Literal["tape", "dag", "late_dag", "stablehlo"]


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """Passes and a policy for a target. A pass takes a program and returns one.

    Attributes:
        name: Unique among a target's optimizers, and used in errors.
        tape: Passes on each function's jaxpr.
        dag: Passes on each function's DAG, with all of Taria's ops whole.
        late_dag: Passes on the DAG once the ops that no policy keeps are decomposed.
        stablehlo: Passes on the whole MLIR module, a `jaxlib.mlir.ir.Module`.
        policy: The ops that stay whole.
        kernels: The kernel for each op that has one. These ops stay whole too.
        flags: Further flags for iree-compile.
        speed_only: Whether `--no-optimize` drops this optimizer.
    """

    name: str
    tape: Sequence[Callable[[ClosedJaxpr], ClosedJaxpr]] = ()
    dag: Sequence[Callable[[Graph], Graph]] = ()
    late_dag: Sequence[Callable[[Graph], Graph]] = ()
    stablehlo: Sequence[Callable[[Any], Any]] = ()
    policy: Granularity = field(default_factory=Granularity)
    kernels: Mapping[Op, KernelChoice] = field(default_factory=dict)
    flags: Sequence[str] = ()
    speed_only: bool = False
