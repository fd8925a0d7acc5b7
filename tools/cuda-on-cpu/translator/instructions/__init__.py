"""What each PTX instruction does. Importing a module registers its handlers."""

from . import bits, comparisons, control, conversions, floats, integers, matrices, memory, warps

__all__ = [
    "bits",
    "comparisons",
    "control",
    "conversions",
    "floats",
    "integers",
    "matrices",
    "memory",
    "warps",
]
