"""Compiling the steps that the cache lacks. Each is compiled once, for all modules."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

FLAGS = [
    *("-O3", "-march=native", "-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-frounding-math", "-fno-math-errno", "-fno-trapping-math"),
]


def compile_steps(steps: dict[str, str], cache: Path) -> None:
    """Make `steps/NAME.so` for each. Those that are compiled together link to one library."""
    folder = cache / "steps"
    missing = [name for name in steps if not (folder / f"{name}.so").exists()]
    if not missing:
        return
    source = '#include "step.h"\n' + "".join(
        f"void {name}(Warp *warp, const Instruction *in, u32 mask) {{\n{steps[name]}\n}}\n"
        for name in missing
    )
    handle, library = tempfile.mkstemp(".so", "batch_", folder)
    os.close(handle)
    command = ["gcc", *FLAGS, f"-I{cache / 'include'}", "-xc", "-", "-o", library]
    command += [f"-L{cache}", "-l:libcuda.so.1", "-lm"]
    if subprocess.run(command, input=source, text=True).returncode:
        sys.exit("gcc could not compile the instructions")
    Path(library).chmod(0o755)
    for name in missing:
        with suppress(FileExistsError):  # Another process was quicker.
            (folder / f"{name}.so").symlink_to(Path(library).name)
