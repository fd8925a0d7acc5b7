"""Progress bars, where there is a terminal to show them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def byte_progress(activity: str) -> Iterator[Callable[[int, int], None] | None]:
    """A function to call with the bytes that are done, and the total."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress  # Scripts are spared the import.
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        *progress.Progress.get_default_columns(),
        progress.TransferSpeedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(activity, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def step_progress(activity: str, total: int) -> Iterator[Callable[[int, str], None]]:
    """A function to call with the steps done so far, and a note on them."""
    if not sys.stderr.isatty():
        yield lambda done, note: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        *progress.Progress.get_default_columns(),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    console, is_shared = Console(stderr=True), sys.stdout.isatty()
    with progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=is_shared
    ) as bar:
        task = bar.add_task(activity, total=total, note="")
        yield lambda done, note: bar.update(task, completed=done, note=note)


@contextmanager
def working(activity: str) -> Iterator[Callable[[str], None]]:
    """A spinner and a clock, for work of unknown length. Call the result to rename the work."""
    if not sys.stderr.isatty():
        yield lambda activity: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as spinner:
        task = spinner.add_task(activity, total=None)
        yield lambda activity: spinner.update(task, description=activity)
