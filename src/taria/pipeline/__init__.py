"""The one place that joins tracing, optimizing, emitting and compiling."""

from taria.pipeline._api import compile, lower

__all__ = ["compile", "lower"]
