"""The target's own passes. It also gets those of Vulkan, whose code generator it shares."""

from jax import Array, lax

from taria.optimizers import Optimizer, Registry
from taria.trace import Node, replaces


@replaces(lax.tanh_p)
def tanh_by_logistic(node: Node, x: Array) -> Array:
    return 2 * lax.logistic(2 * x) - 1


def register(registry: Registry) -> None:
    registry.register("pocket", Optimizer(name="pocket", late_dag=[tanh_by_logistic]))
