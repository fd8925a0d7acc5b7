"""Hardware descriptions, and the contract for compiling to them."""

from taria.targets._catalog import get_target, register_target, target_names
from taria.targets._target import DeviceCode, GpuLimits, Target, VectorUnit

__all__ = [
    "DeviceCode",
    "GpuLimits",
    "Target",
    "VectorUnit",
    "get_target",
    "register_target",
    "target_names",
]
