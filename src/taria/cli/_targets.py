"""The `--target` and `--arch` options."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from taria._text import inert
from taria.errors import TargetError
from taria.targets import Target, get_target
from taria.targets._catalog import arch_names, is_auto
from taria.targets._detect import best_device

TargetsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        "-t",
        help="A name from `taria targets`, auto, or a HARDWARE.toml. Repeat it, or use commas.",
    ),
]
ArchOption = Annotated[
    str | None,
    typer.Option(help="An architecture from `taria targets`, or host for this machine's."),
]


def resolve_targets(
    options: list[str],
    arch: str | None,
    look_up: Callable[[str, str | None], Target] = get_target,
) -> list[Target]:
    """Of several targets, `arch` applies to those that have it."""
    names = [
        name for text in options for name in ([text] if Path(text).is_file() else text.split(","))
    ]
    targets, errors = [], []
    for name in names:
        explain_auto(name)
        try:
            targets.append(look_up(name, arch))
        except TargetError as error:
            targets.append(get_target(name))
            errors.append(error)
    if len(errors) == len(names):
        raise errors[0]
    return list(dict.fromkeys(targets))


def explain_auto(target: str) -> None:
    """If the target is auto, say what that means here."""
    if is_auto(target):
        best = best_device(arch_names)
        arch = get_target(best.target, best.arch).arch
        for line in (f"chose {best.target} ({arch}), for {best.device}", *best.passed_over):
            print(f"auto: {inert(line)}", file=sys.stderr)
