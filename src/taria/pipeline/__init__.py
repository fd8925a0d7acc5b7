"""The one place that joins tracing, optimizing, emitting and compiling."""

from taria._aten import from_torch
from taria.pipeline._api import compile, lower
from taria.pipeline._jit import jit

__all__ = ["compile", "from_torch", "jit", "lower"]
