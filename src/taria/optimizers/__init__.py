"""The registry of optimizers, and the passes that ship with Taria."""

from taria._plugins import load_plugins
from taria.errors import OptimizerError
from taria.optimizers._builtin import register_builtin_optimizers
from taria.optimizers._optimizer import Optimizer
from taria.optimizers._registry import Registry

__all__ = ["Optimizer", "Registry", "default_registry", "register", "register_pass"]

default_registry = Registry()
register_builtin_optimizers(default_registry)
register = default_registry.register
register_pass = default_registry.register_pass
load_plugins("taria.optimizers", lambda fill: fill(default_registry), OptimizerError)
