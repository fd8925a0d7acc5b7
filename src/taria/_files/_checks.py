"""Refusing, before any work, an output that would destroy something."""

from collections.abc import Sequence
from pathlib import Path

from taria._files._output import check_writable
from taria.errors import FileError


def check_outputs(outputs: Sequence[Path], *, inputs: Sequence[Path]) -> None:
    """Refuse, before any work, outputs that cannot be written or that would destroy something."""
    for position, output in enumerate(outputs):
        check_writable(output)
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise FileError(f"{output} is an input, and the output would replace it")
        if any(output.resolve() == earlier.resolve() for earlier in outputs[:position]):
            raise FileError(f"{output} is named for two outputs")


def check_new_output(
    output: Path, *, inputs: Sequence[Path], force: bool, is_store: bool = False
) -> None:
    """With `is_store`, the output is a directory."""
    for path in filter(Path.is_dir, inputs):
        if output.resolve().is_relative_to(path.resolve()):
            raise FileError(f"{output} is inside the input, {path}")
    if is_store and output.is_dir():
        for path in inputs:
            if path.exists() and path.resolve().is_relative_to(output.resolve()):
                raise FileError(f"{path} is an input, and replacing {output} would remove it")
    else:
        check_outputs([output], inputs=inputs)
    if (output.is_file() or output.is_dir()) and not force:
        raise FileError(f"{output} already exists", hint="replace it with --force, or force=True")
