"""Coding chunks on several cores, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from taria.runtime._device import _thread_cap

Result = TypeVar("Result")

# A worker takes 60 MB in the codec, and up to 30 MB in its chunk and payload. All must fit 1 GB.
MOST_WORKERS = 8
_WAITING_JOBS = 4  # They keep the workers busy while the caller reads or writes a slab.


def in_order(jobs: Iterable[Callable[[], Result]], count: int) -> Generator[Result, None, None]:
    """The results of `count` jobs, which are drawn only a little ahead. Close it after use."""
    workers = min(count, MOST_WORKERS, _cores()) if count > 1 else 1
    if workers == 1:
        yield from (job() for job in jobs)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="taria-chunk")
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(job))
            if len(pending) == workers + _WAITING_JOBS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, _thread_cap() or MOST_WORKERS)
