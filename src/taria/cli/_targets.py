"""The `--target` and `--arch` options."""

from pathlib import Path
from typing import Annotated

import typer

from taria.errors import TargetError
from taria.targets import Target, get_target

TargetsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        "-t",
        help="A name from `taria targets`, auto, or a HARDWARE.toml. Repeat it, or use commas.",
    ),
]
ArchOption = Annotated[
    str | None, typer.Option(help="An architecture from `taria targets`, or host for cpu.")
]


def resolve_targets(options: list[str], arch: str | None) -> list[Target]:
    """Of several targets, `arch` applies to those that have it."""
    names = [
        name for text in options for name in ([text] if Path(text).is_file() else text.split(","))
    ]
    targets, errors = [], []
    for name in names:
        try:
            targets.append(get_target(name, arch))
        except TargetError as error:
            targets.append(get_target(name))
            errors.append(error)
    if len(errors) == len(names):
        raise errors[0]
    return list(dict.fromkeys(targets))
