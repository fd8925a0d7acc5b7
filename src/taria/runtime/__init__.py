"""Load, check and run compiled modules. Needs NumPy and IREE's runtime, and no JAX."""

from taria.runtime._container import Dispatch
from taria.runtime._module import Function, Module, load
from taria.runtime._signature import Signature
from taria.runtime._types import TensorType

__all__ = ["Dispatch", "Function", "Module", "Signature", "TensorType", "load"]
