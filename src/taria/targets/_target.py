"""What the compiler needs to know about a device."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class VectorUnit:
    """A CPU's vector register file, which decides the size of a kernel's tile."""

    width: int  # bytes
    registers: int


@dataclass(frozen=True, kw_only=True)
class GpuLimits:
    """The most that one launch may ask of a GPU."""

    block_size: int
    shared_mem: int  # bytes
    blocks: int


@dataclass(frozen=True, kw_only=True)
class Target:
    """One architecture of one kind of device.

    Attributes:
        name: What users pass as `--target`.
        arch: What users pass as `--arch`.
        hardware: The facts that kernels are shaped by.
        driver: The IREE runtime driver that runs its modules.
        flags: The iree-compile flags that select it.
        fallback_flags: Further flags for a second attempt, if iree-compile rejects a model.
        assembly_suffix: The ending of its readable device code among iree-compile's dumps.
        has_f64: Whether it computes in float64.
    """

    name: str
    arch: str
    hardware: VectorUnit | GpuLimits
    driver: str
    flags: tuple[str, ...]
    fallback_flags: tuple[str, ...] = ()
    assembly_suffix: str
    has_f64: bool = True
