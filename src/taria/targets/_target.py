"""The contract between the compiler and a device."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field

from taria.errors import TargetError
from taria.targets._tuning import Tuning

# The shipped target whose code generator, and so whose faults, each driver's targets share.
_FAMILIES = {"local-task": "cpu", "local-sync": "cpu", "hip": "rocm", "xla": "tpu"}
_PAIR_LANES = {"x86-64": 4, "x86-64-v2": 4, "x86-64-v3": 8, "x86-64-v4": 16}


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
    subgroup_size: int = 1


@dataclass(frozen=True, kw_only=True)
class DeviceCode:
    """The form of a target's device code, by the endings of the compiler's dumps."""

    extension: str
    binary: bool
    listing: str | None = None  # The readable form.


@dataclass(frozen=True, kw_only=True)
class Target:
    """One architecture of one kind of device. docs/targets.md describes each field.

    A subclass can change how its compiler is found and run.
    """

    name: str
    arch: str
    vendor: str
    driver: str
    device: str
    code: DeviceCode
    hardware: VectorUnit | GpuLimits | None = None
    aliases: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    block_size_flags: tuple[str, ...] = ()
    fallback_flags: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    compiler: str | None = None
    _tuning: Tuning | None = field(default=None, repr=False)
    # As a function's optimizers see the device: its own block size, and whether it allows TF32.
    _block_size: int | None = field(default=None, repr=False)
    _tf32: bool = field(default=False, repr=False)

    @property
    def family(self) -> str:
        """The target whose optimizers this one gets, besides its own."""
        return _FAMILIES.get(self.driver, self.driver)

    @property
    def _pair_lanes(self) -> int:
        """The lanes of its instruction that multiplies pairs of i16, or 0 if it has none."""
        return _PAIR_LANES.get(self.arch, 0)

    @property
    def _has_tensor_cores(self) -> bool:
        """Whether kernels use NVIDIA's. Those before sm_80 take other instructions."""
        number = re.match(r"sm_(\d+)", self.arch)
        return self.family == "cuda" and number is not None and int(number[1]) >= 80

    @property
    def _uses_tf32(self) -> bool:
        return self._tf32 and self._has_tensor_cores

    def find_compiler(self) -> str:
        """The path of its iree-compile: `compiler` if that is set, or else the installed one."""
        if self.compiler is None:
            from iree.compiler.tools.binaries import find_tool  # Only compiling needs it.

            return find_tool("iree-compile")
        if path := shutil.which(self.compiler):
            return path
        raise TargetError(f"cannot find {self.compiler!r}, the compiler of target {self.name!r}")

    def compile(self, mlir: str, flags: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        """Run the compiler once, with this target's flags and further ones."""
        device = f"--iree-hal-target-device={self.device}"
        command = [self.find_compiler(), "-", device, *self.flags, *flags]
        return subprocess.run(command, input=mlir.encode(), capture_output=True, check=False)
