"""Hardware descriptions, and the contract for compiling to them."""

from taria.targets._catalog import get_target, register_target, target_names
from taria.targets._target import GpuLimits, Target, VectorUnit

__all__ = ["GpuLimits", "Target", "VectorUnit", "get_target", "register_target", "target_names"]
