"""`taria import`."""

from pathlib import Path
from typing import Annotated

import typer

from taria.cli._progress import working


def import_checkpoint(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint or state dict of CompressAI.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Default: CHECKPOINT's name, in this directory."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace outputs that exist.")] = False,
) -> None:
    """Convert a CompressAI checkpoint into a model file (.py) and its weights (.safetensors)."""
    from taria import importing  # This imports JAX, which takes a second.

    with working("importing"):
        architecture, model, weights = importing.import_checkpoint(checkpoint, output, force=force)
    print(f"imported {architecture}: wrote {model} and {weights}")
