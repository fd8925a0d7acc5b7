"""Running iree-compile, and stopping it at some of its stages to edit or measure the module."""

import hashlib
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from iree.compiler import ir

from taria.errors import CompileError, UnsupportedError
from taria.export._barriers import move_barriers, needs_barriers_moved
from taria.export._diagnostics import explain
from taria.export._executable import is_spirv
from taria.export._joins import has_branches, pad_joins
from taria.export._launch import forbid_spills, list_dispatches, set_block_size
from taria.export._link import link
from taria.export._metal import mend_metal
from taria.export._mlir import to_text, walk
from taria.export._parameters import outline_weights
from taria.export._scratch import (
    allocate_outside_queue,
    free_by_reference_in_branches,
    reuse_scratch_memory,
)
from taria.export._spirv import allow_shuffles, mend_spirv, reinterpret_bf16_in_place
from taria.export._splice import splice_kernels
from taria.export._waiting import add_waiting_twins
from taria.lang import KernelChoice
from taria.runtime import Dispatch
from taria.runtime._container import Parameters
from taria.targets import GpuLimits, Target, VectorUnit

_COMMON_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-execution-model=async-external",
    "--mlir-print-op-on-diagnostic=false",
)
# IREE moves a loop over constants to the module's start, and may then fail to schedule it.
_LEAVE_LOOPS_IN_PLACE = "--iree-opt-const-expr-hoisting=false"
Dispatches = dict[str, list[Dispatch]]


@dataclass(frozen=True)
class Unit:
    """Functions that share a block size and flags, and so one run of the compiler."""

    stablehlo: str
    kernels: Mapping[str, KernelChoice]  # By the name of the composite.
    block_size: int | None
    flags: tuple[str, ...]


class _RejectedError(Exception):
    def __init__(self, process: subprocess.CompletedProcess[bytes]) -> None:
        self.process = process


class Compilation:
    """Units of StableHLO with a target's kernels in place, ready to become one .vmfb."""

    def __init__(
        self,
        units: Sequence[Unit],
        target: Target,
        *,
        flags: Sequence[str],
        optimize: bool,
    ) -> None:
        self._target = target
        self._flags = (*_COMMON_FLAGS, *flags)
        self._reuses_scratch = optimize and isinstance(target.hardware, VectorUnit)
        self._is_spirv, self._has_branches = is_spirv(target), False
        self._mended: dict[bytes, bytes] = {}  # Device code, by what the compiler dumped.
        self._modules: list[tuple[Unit, ir.Module]] = []
        for unit in units:
            with ir.Context():
                module = ir.Module.parse(unit.stablehlo)
                splice_kernels(module, unit.kernels, target, unit.block_size)
                if self._is_spirv:
                    reinterpret_bf16_in_place(module)
            self._modules.append((unit, module))

    @property
    def key(self) -> list[str]:
        """Everything that the output depends on."""
        compiler = Path(self._target.find_compiler()).stat()
        tools = [version("iree-base-compiler"), compiler.st_size, _own_sources()]
        settings = [self._target, self._flags, self._reuses_scratch]
        units = [(unit.block_size, unit.flags, to_text(module)) for unit, module in self._modules]
        return [*map(repr, [*tools, *settings]), *(str(part) for unit in units for part in unit)]

    def run(self, dump: Path | None = None) -> tuple[bytes, Dispatches]:
        """The .vmfb, and each function's dispatches. `dump` gets the compiler's own files."""
        outputs = []
        dispatches: Dispatches = {}
        for number, (unit, module) in enumerate(self._modules):
            dumping = [f"--iree-hal-dump-executable-files-to={dump / str(number)}"] if dump else []
            output, found = self._compile_unit(unit, module, [*unit.flags, *dumping])
            outputs.append(output)
            dispatches |= found
        if len(outputs) > 1:
            try:
                outputs = [self._finish(link(outputs), "hal")]
            except _RejectedError as rejected:
                raise explain(rejected.process, self._target) from None
        if not outputs[0].startswith(b"PK"):
            raise CompileError("iree-compile wrote no module", hint="check the flags given to it")
        return outputs[0], dispatches

    def run_with_parameters(self) -> tuple[bytes, Dispatches, bytes]:
        """As `run`, and an archive of the large constants, which the module then lacks."""
        if len(self._modules) > 1:
            raise UnsupportedError(
                "functions with different block sizes or flags cannot share a file of parameters",
                hint="export each with --function",
            )
        ((unit, original),) = self._modules
        with original.context:
            outline_weights(module := ir.Module.parse(to_text(original, locations=True)))
        with tempfile.TemporaryDirectory() as directory:
            archive = Path(directory, "parameters.irpa")
            flags = [*unit.flags, f"--iree-parameter-export={Parameters.SCOPE}={archive}"]
            vmfb, dispatches = self._compile_unit(unit, module, flags)
            if not archive.exists():
                raise UnsupportedError("the model has no weights to put in a file of parameters")
            return vmfb, dispatches, archive.read_bytes()

    def files(self, suffix: str) -> dict[str, bytes]:
        """The compiler's dumps with this ending, by name."""
        with tempfile.TemporaryDirectory() as directory:
            self.run(Path(directory))
            numbered = len(self._modules) > 1
            dumps = {
                f"{file.parent.name}_{file.name}" if numbered else file.name: file.read_bytes()
                for file in sorted(Path(directory).glob(f"*/*{suffix}"))
            }
        return {name: self._mended.get(dump, dump) for name, dump in dumps.items()}

    def _compile_unit(
        self, unit: Unit, module: ir.Module, flags: list[str]
    ) -> tuple[bytes, Dispatches]:
        """Locations would tie the output to the source's path, so only a failure gets them."""
        fallback = self._target.fallback_flags
        if any(each.name == "stablehlo.while" for each in walk(module)):
            fallback += (_LEAVE_LOOPS_IN_PLACE,)
        for extra in dict.fromkeys([(), fallback]):
            try:
                return self._run_stages(unit, module, [*flags, *extra], locations=False)
            except _RejectedError as rejected:
                failure = rejected.process
        try:
            self._run_stages(unit, module, [*flags, *extra], locations=True)
        except _RejectedError as rejected:
            failure = rejected.process
        raise explain(failure, self._target)

    def _run_stages(
        self, unit: Unit, module: ir.Module, flags: list[str], *, locations: bool
    ) -> tuple[bytes, Dispatches]:
        dispatches: Dispatches = {}

        def measure(module: ir.Module) -> None:
            dispatches.update(list_dispatches(module, on_gpu=on_gpu))
            free_by_reference_in_branches(module)
            if self._reuses_scratch:
                reuse_scratch_memory(module)
            if self._is_spirv:
                mend_spirv(module)
            if self._target.family == "vulkan":
                allocate_outside_queue(module)
            if self._target.family == "cuda":
                forbid_spills(module, chain(*dispatches.values()))
            self._has_branches |= has_branches(module)
            add_waiting_twins(module)

        on_gpu = isinstance(self._target.hardware, GpuLimits)
        stops: dict[str, Callable[[ir.Module], None]] = {}
        if on_gpu and unit.kernels:  # IREE would run one with constant inputs on this CPU.
            flags = ["--iree-opt-const-eval=false", *flags]
        if needs_barriers_moved(module):
            stops["flow"] = move_barriers
        if self._is_spirv and "gpu.shuffle" in to_text(module):
            stops["executable-sources"] = allow_shuffles
        if on_gpu and unit.block_size:
            flags = [*self._target.block_size_flags, *flags]
            stops["executable-configurations"] = partial(set_block_size, size=unit.block_size)
        stops["executable-targets"] = measure
        if self._target.family == "metal":
            stops["hal"] = partial(mend_metal, sources=self._mended)

        text, start = to_text(module, locations=locations), "start"
        for stage, edit in stops.items():
            text, start = self._edit(text, start, stage, edit, flags, locations=locations), stage
        if len(self._modules) > 1:  # At `hal` the device code is final, and units can be linked.
            stages = f"--compile-from={start}", "--compile-to=hal"
            is_there = start == "hal"
            return text.encode() if is_there else self._invoke(text, *flags, *stages), dispatches
        return self._finish(text, start, flags, locations=locations), dispatches

    def _finish(
        self, text: str, start: str, flags: Sequence[str] = (), *, locations: bool = False
    ) -> bytes:
        if self._has_branches:
            text, start = self._edit(text, start, "vm", pad_joins, flags, locations=locations), "vm"
        return self._invoke(text, *flags, f"--compile-from={start}")

    def _edit(
        self,
        text: str,
        start: str,
        stop: str,
        edit: Callable[[ir.Module], None],
        flags: Sequence[str],
        *,
        locations: bool,
    ) -> str:
        stages = f"--compile-from={start}", f"--compile-to={stop}", "--mlir-print-debuginfo"
        with ir.Context():
            module = ir.Module.parse(self._invoke(text, *flags, *stages))
            edit(module)
        return to_text(module, locations=locations)

    def _invoke(self, text: str, *flags: str) -> bytes:
        process = self._target.compile(text, [*self._flags, *flags])
        if process.returncode:
            raise _RejectedError(process)
        return process.stdout


@cache
def _own_sources() -> str:
    """This package edits the module between stages, which its text cannot show."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
