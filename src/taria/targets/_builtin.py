"""The targets that ship with Taria. The first architecture of each is its default."""

from taria.targets._host import host_archs
from taria.targets._target import GpuLimits, Target, VectorUnit

# When IREE merges bindings, a kernel gets offsets that SPIR-V cannot express.
_SEPARATE_BINDINGS = "--iree-scheduling-optimize-bindings=false"


def _cpu(arch: str, *, width: int, registers: int) -> Target:
    machine, cpu = ("aarch64", "generic") if arch == "aarch64" else ("x86_64", arch)
    return Target(
        name="cpu",
        arch=arch,
        hardware=VectorUnit(width=width, registers=registers),
        driver="local-task",
        flags=(
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            f"--iree-llvmcpu-target-triple={machine}-unknown-unknown-eabi-elf",
            f"--iree-llvmcpu-target-cpu={cpu}",
        ),
        assembly_suffix=".s",
    )


def _cpus() -> list[Target]:
    x86 = [
        _cpu("x86-64-v3", width=32, registers=16),
        _cpu("x86-64", width=16, registers=16),
        _cpu("x86-64-v2", width=16, registers=16),
        _cpu("x86-64-v4", width=64, registers=32),
    ]
    arm = [_cpu("aarch64", width=16, registers=32)]
    return arm + x86 if host_archs() == ["aarch64"] else x86 + arm


def _cuda(arch: str) -> Target:
    return Target(
        name="cuda",
        arch=arch,
        hardware=GpuLimits(block_size=1024, shared_mem=48 * 1024, blocks=2**31 - 1),
        driver="cuda",
        flags=("--iree-hal-target-device=cuda", f"--iree-cuda-target={arch}"),
        assembly_suffix=".ptx",
    )


def _rocm(arch: str) -> Target:
    return Target(
        name="rocm",
        arch=arch,
        # HIP counts a launch's threads in 32 bits.
        hardware=GpuLimits(block_size=1024, shared_mem=64 * 1024, blocks=2**21),
        driver="hip",
        flags=("--iree-hal-target-device=hip", f"--iree-rocm-target={arch}"),
        # IREE's tiles for the matrix cores can overflow shared memory in a convolution.
        fallback_flags=("--iree-codegen-llvmgpu-use-igemm=false",),
        assembly_suffix=".rocmasm",
    )


def _vulkan() -> Target:
    limits = GpuLimits(block_size=1024, shared_mem=32 * 1024, blocks=65535)
    # IREE's default Vulkan target corrupts f16, u8 and u16, and its named ones fail spirv-val.
    # Subgroup operations are off: they need the device's true subgroup size, which varies.
    device = (
        '#hal.device.target<"vulkan", [#hal.executable.target<"vulkan-spirv", "vulkan-spirv-fb", '
        '{iree_codegen.target_info = #iree_gpu.target<arch = "taria", '
        'features = "spirv:v1.3,cap:Shader", wgp = <compute = fp32|fp16|int64|int32|int16|int8, '
        "storage = b64|b32|b16|b8, subgroup = none, subgroup_size_choices = [32], "
        f"max_workgroup_sizes = [{limits.block_size}, {limits.block_size}, 64], "
        f"max_thread_count_per_workgroup = {limits.block_size}, "
        f"max_workgroup_memory_bytes = {limits.shared_mem}, "
        f"max_workgroup_counts = {[limits.blocks] * 3}>>}}>]>"
    )
    return Target(
        name="vulkan",
        arch="spirv1.3",
        hardware=limits,
        driver="vulkan",
        flags=(f"--iree-hal-target-device={device}", _SEPARATE_BINDINGS),
        assembly_suffix=".spirv.mlir",
        has_f64=False,
    )


def _metal() -> Target:
    return Target(
        name="metal",
        arch="apple",
        hardware=GpuLimits(block_size=1024, shared_mem=32 * 1024, blocks=65535),
        driver="metal",
        flags=(
            "--iree-hal-target-device=metal",
            "--iree-metal-compile-to-metallib=false",  # Embedding the source needs no Xcode.
            _SEPARATE_BINDINGS,
        ),
        assembly_suffix=".metal",
        has_f64=False,
    )


def builtin_targets() -> list[Target]:
    return [
        *_cpus(),
        *map(_cuda, ["sm_80", "sm_75", "sm_86", "sm_89", "sm_120"]),
        *map(_rocm, ["gfx942", "gfx1100", "gfx1201"]),
        _vulkan(),
        _metal(),
    ]
