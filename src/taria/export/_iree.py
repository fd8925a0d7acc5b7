"""Running iree-compile."""

import inspect
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from iree.compiler import ir
from iree.compiler.tools.binaries import find_tool

from taria.dsl._lang import KernelChoice
from taria.errors import CompileError, SourceLine
from taria.export._mlir import to_text
from taria.export._scratch import reuse_scratch_memory
from taria.export._splice import splice_kernels
from taria.runtime import Signature
from taria.targets import Target, VectorUnit
from taria.trace import Op

_COMMON_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    "--mlir-print-op-on-diagnostic=false",
)
_KEEP_LOCATIONS = "--mlir-print-debuginfo"
_DIAGNOSTIC = re.compile(r"^(?:(.*):(\d+):\d+: |.*?)(error|note): (.*)$", re.MULTILINE)
_LONGEST_MESSAGE = 300


# An edit of the module at one of iree-compile's `--compile-to` stages.
_Edit = tuple[str, Callable[[ir.Module], None]]


class _RejectedError(Exception):
    def __init__(self, process: subprocess.CompletedProcess[bytes]) -> None:
        self.process = process


class Compilation:
    """StableHLO with a target's kernels in place, and the flags to compile it with."""

    def __init__(
        self,
        stablehlo: str,
        signatures: Sequence[Signature],
        target: Target,
        *,
        kernels: Mapping[Op, KernelChoice],
        flags: Sequence[str],
        optimize: bool,
    ) -> None:
        self._target = target
        self._flags = [*_COMMON_FLAGS, *target.flags, *flags]
        self._edits: list[_Edit] = []
        if optimize and isinstance(target.hardware, VectorUnit):
            self._edits.append(("stream", reuse_scratch_memory))
        with ir.Context():
            self._module = ir.Module.parse(stablehlo)
            splice_kernels(self._module, signatures, kernels, target)

    @property
    def key(self) -> list[str]:
        """Everything that the compiler's output depends on."""
        edits = [inspect.getsource(sys.modules[edit.__module__]) for _, edit in self._edits]
        flags = [*self._flags, *self._target.fallback_flags]
        return [version("iree-base-compiler"), *flags, *edits, to_text(self._module)]

    def vmfb(self) -> bytes:
        return self._compile()

    def assembly(self) -> dict[str, str]:
        """The readable device code, by file name."""
        with tempfile.TemporaryDirectory() as directory:
            self._compile(f"--iree-hal-dump-executable-files-to={directory}")
            files = sorted(Path(directory).glob(f"*{self._target.assembly_suffix}"))
            return {file.name: file.read_text() for file in files}

    def _compile(self, *flags: str) -> bytes:
        """Locations would tie the output to the source's path, so only a failure gets them."""
        for attempt in dict.fromkeys([flags, (*flags, *self._target.fallback_flags)]):
            try:
                return self._run_stages(attempt, locations=False)
            except _RejectedError as plain:
                process = plain.process
        try:
            self._run_stages(attempt, locations=True)
        except _RejectedError as located:
            process = located.process
        raise self._explain(process)

    def _run_stages(self, flags: Sequence[str], *, locations: bool) -> bytes:
        text = to_text(self._module, locations=locations)
        resume: list[str] = []
        for stage, edit in self._edits:
            output = self._run(text, *flags, *resume, f"--compile-to={stage}", _KEEP_LOCATIONS)
            with ir.Context():
                module = ir.Module.parse(output)
                edit(module)
            text, resume = to_text(module, locations=locations), [f"--compile-from={stage}"]
        return self._run(text, *flags, *resume)

    def _run(self, text: str, *flags: str) -> bytes:
        command = [find_tool("iree-compile"), "-", *self._flags, *flags]
        process = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
        if process.returncode:
            raise _RejectedError(process)
        return process.stdout

    def _explain(self, process: subprocess.CompletedProcess[bytes]) -> CompileError:
        log = process.stderr.decode(errors="replace")
        diagnostics = _DIAGNOSTIC.findall(log)
        causes = [text for _, _, level, text in diagnostics if level == "error"]
        if process.returncode < 0:
            causes.append(f"iree-compile crashed with signal {-process.returncode}")
        cause = next(iter([*causes, *log.splitlines()]), "iree-compile gave no reason")
        lines = (SourceLine(f, int(n)) for f, n, _, _ in diagnostics if f and f[0] != "<")
        error = CompileError(
            f"cannot compile for {self._target.name}: {cause[:_LONGEST_MESSAGE]}",
            where=next(lines, None),
        )
        error.add_note(log[-4000:])
        return error
