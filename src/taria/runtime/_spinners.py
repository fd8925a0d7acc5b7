"""Mesa's software Vulkan driver waits by spinning, so an open device keeps two cores busy."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

_THREADS = Path("/proc/self/task")
_SETTLING = 0.05  # seconds


@contextlib.contextmanager
def demoting_spinners() -> Iterator[None]:
    """Threads that start in this block, and then do not sleep, get only time that is spare."""
    before = set(_THREADS.glob("*"))
    yield
    time.sleep(_SETTLING)
    for thread in set(_THREADS.glob("*")) - before:
        with contextlib.suppress(OSError):
            if (thread / "stat").read_text().rpartition(")")[2].split()[0] == "R":
                os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))
