"""Running iree-compile."""

import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from iree.compiler import ir
from iree.compiler.tools.binaries import find_tool

from taria.dsl._lang import KernelChoice
from taria.errors import CompileError, SourceLine
from taria.export._mlir import to_text
from taria.export._splice import splice_kernels
from taria.runtime import Signature
from taria.targets import Target
from taria.trace import Op

_COMMON_FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    "--mlir-print-op-on-diagnostic=false",
)
_DIAGNOSTIC = re.compile(r"^(?:(.*):(\d+):\d+: |.*?)(error|note): (.*)$", re.MULTILINE)
_LONGEST_MESSAGE = 300


class Compilation:
    """StableHLO with a target's kernels in place, and the flags to compile it with."""

    def __init__(
        self,
        stablehlo: str,
        signatures: Sequence[Signature],
        target: Target,
        kernels: Mapping[Op, KernelChoice],
        flags: Sequence[str],
    ) -> None:
        self._target = target
        self._flags = [*_COMMON_FLAGS, *target.flags, *flags]
        with ir.Context():
            self._module = ir.Module.parse(stablehlo)
            splice_kernels(self._module, signatures, kernels, target)
        # Without locations the output does not depend on where the source lies.
        self.text = to_text(self._module)

    @property
    def key(self) -> list[str]:
        """Everything that the compiler's output depends on."""
        return [version("iree-base-compiler"), *self._flags, self.text]

    def vmfb(self) -> bytes:
        return self._compile()

    def assembly(self) -> dict[str, str]:
        """The readable device code, by file name."""
        with tempfile.TemporaryDirectory() as directory:
            self._compile(f"--iree-hal-dump-executable-files-to={directory}")
            files = sorted(Path(directory).glob(f"*{self._target.assembly_suffix}"))
            return {file.name: file.read_text() for file in files}

    def _compile(self, *extra_flags: str) -> bytes:
        process = self._run(self.text, extra_flags)
        if process.returncode:
            located = self._run(to_text(self._module, locations=True), extra_flags)
            raise self._explain(located if located.returncode else process)
        return process.stdout

    def _run(self, text: str, extra_flags: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        command = [find_tool("iree-compile"), "-", *self._flags, *extra_flags]
        return subprocess.run(command, input=text.encode(), capture_output=True, check=False)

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
