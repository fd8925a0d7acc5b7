"""Telling a caller how far a job has come."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # Given the bytes that are done, and the total.


def counter(progress: Progress | None, total: int) -> Callable[[int], None]:
    """A function to call with each further count of bytes."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    advance(0)
    return advance
