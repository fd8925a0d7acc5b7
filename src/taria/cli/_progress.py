"""A progress bar, where there is a terminal to show it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def byte_progress(activity: str, total: int) -> Iterator[Callable[[int], None]]:
    """A function to call with each further count of bytes done."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich import progress  # Scripts are spared the import.
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        *progress.Progress.get_default_columns(),
        progress.TransferSpeedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(activity, total=total)
        yield lambda count: bar.advance(task, count)
