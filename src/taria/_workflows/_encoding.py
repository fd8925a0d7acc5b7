"""Writing a .trz, a slab of the input at a time."""

import itertools
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from numpy.typing import NDArray

from taria._codecs import Choice
from taria._container import Box, Writer
from taria._formats import Contents
from taria._workflows._cluster import Cluster
from taria._workflows._plan import Coded, Plan, plan_arrays
from taria._workflows._range import survey
from taria._workflows._request import Request
from taria._workflows._threads import in_order


class Report(NamedTuple):
    """The error is in the units of an absolute bound."""

    plans: list[Plan]
    size: int
    largest_error: float


def write_trz(
    file: BinaryIO,
    contents: Contents,
    request: Request,
    choice: Choice,
    *,
    measure: bool = False,
    advance: Callable[[int], None] = lambda raw_bytes: None,
    cluster: Cluster | None = None,
) -> Report:
    """Write into an empty, seekable file. The largest error is 0 unless `measure` is set."""
    sources = contents.sources
    plans = plan_arrays(sources, request, choice, measure=measure)
    count = sum(plan.entry.grid.count for plan in plans)
    chunk_bytes = max((plan.entry.chunk_bytes for plan in plans), default=0)

    def jobs() -> Generator[Any, None, None]:
        for position, source in enumerate(sources):
            plan, missing = plans[position], plans[position].settings.missing
            boxes = (box for box, _ in plan.slabs())
            if cluster and (fetch := cluster.reader(source, plan)):
                surveys = (cluster.defer(survey, fetch(box), missing) for box in boxes)
                plans[position] = plan = plan.settled(cluster.in_order(surveys))
                for box, numbers in plan.slabs():
                    yield cluster.defer(_encode_slab, fetch(box), plan, box, numbers)
                continue
            with source.open() as read:
                surveys = (survey(read(box), missing) for box in boxes)
                plans[position] = plan = plan.settled(surveys)
                for box, numbers in plan.slabs():
                    for chunk in plan.chunks(read(box), box, numbers):
                        yield partial(plan.encode, chunk)

    writer, largest_error = Writer(file, [plan.entry for plan in plans], contents.metadata), 0.0
    with closing(jobs()) as queue:
        results = cluster.in_order(queue) if cluster else in_order(queue, count, chunk_bytes)
        with closing(results):
            for coded in itertools.chain.from_iterable(results):
                writer.add(coded.payload)
                largest_error = max(largest_error, coded.error)
                advance(coded.raw_bytes)
    writer.finish([plan.entry for plan in plans])
    return Report(plans, writer.size, largest_error)


def _encode_slab(slab: NDArray[Any], plan: Plan, box: Box, numbers: range) -> list[Coded]:
    return plan.encode(*plan.chunks(slab, box, numbers))
