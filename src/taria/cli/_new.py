"""`taria new`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from taria._files import check_new_output, read_bytes, write_atomically
from taria.errors import FileError

_STARTERS = Path(__file__).with_name("_starters")


def new(
    file: Annotated[Path, typer.Argument(help="The .taria or .py file to write.")] = Path(
        "model.taria"
    ),
    codec: Annotated[
        bool, typer.Option("--codec", help="An image codec to train, in place of two functions.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a starter model file."""
    if not file.suffix and not file.is_dir():
        file = file.with_suffix(".taria")
    check_new_output(file, inputs=[], force=force)
    if file.suffix.lower() not in (".py", ".taria"):
        raise FileError(f"{file} is not named like a model", hint="end it with .taria or .py")
    write_atomically({file: read_bytes(_STARTERS / ("codec.taria" if codec else "chunk.taria"))})
    name = shlex.quote(str(file))
    print(f"wrote {file}")
    print(f"next: taria train {name} PHOTOS" if codec else f"next: taria export {name} --verify")
