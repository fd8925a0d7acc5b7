"""Copies into shared memory that go on while a thread computes."""

from taria.dsl._lang._control import as_index, when
from taria.dsl._lang._functions import maximum, minimum
from taria.dsl._lang._memory import WIDE_BYTES, Tile
from taria.dsl._lang._program import emit, machine
from taria.dsl._lang._types import boolean
from taria.dsl._lang._values import Operand, Value, promote, select, whole
from taria.errors import KernelError


def copy_async(
    target: Tile, source: Tile, *, count: Operand | None = None, aligned: bool = False
) -> None:
    """Start to copy 16 bytes from the corner of a tile of an argument to one of shared memory.

    Args:
        target: Its corner lies at a multiple of 16 bytes.
        source: It has the target's type.
        count: How many elements to read, or a condition for all or none. Zeros follow them. The
            default is those left in the source's row, and none if its corner is outside.
        aligned: A promise that the source's corner lies at a multiple of 16 bytes too. Without it
            the kernel checks, and copies one element at a time where it does not.
    """
    to, origin = target._ref, source._ref
    if to._buffer.op != "shared" or origin._buffer.op != "argument":
        raise KernelError("copy_async goes from an argument to shared memory")
    if to._element != origin._element:
        raise KernelError(f"copy_async cannot copy {origin._element} into {to._element}")
    lanes, accesses = 8 * WIDE_BYTES // to._element.bits, machine().accesses
    amount = _amount(source, count, lanes)
    length = select(amount, lanes, 0) if amount.type == boolean else amount
    is_whole_rows = isinstance(origin.shape[-1], int) and origin.shape[-1] % lanes == 0

    def by_element() -> None:
        values = origin.load(*source._corner, lanes=lanes, count=length)
        to.store(*target._corner, value=values, aligned=True)

    def at_once(amount: Value) -> None:
        ends = (
            to._buffer,
            to._offset(target._corner),
            origin._buffer,
            origin._offset(source._corner),
        )
        emit(
            "copy",
            *(whole(x) if isinstance(x, Value) else x for x in (*ends, amount)),
            attribute=lanes,
        )

    if accesses == "checked":
        to._lanes(target._corner, lanes, None)
        to._check_alignment(target._corner, lanes)
        origin._lanes(source._corner, lanes, length)
        with when(aligned & (length > 0)):
            origin._check_alignment(source._corner, lanes)
        at_once(length)
        return
    # An aligned piece of such a row is wholly inside it or outside, which is quicker to test.
    amount = length > 0 if count is None and is_whole_rows else amount
    if aligned and accesses == "trusted" and machine().tensor_cores:
        at_once(amount)
    elif machine().tensor_cores:
        is_safe = origin._may_widen(origin._offset(source._corner), length, lanes)
        is_safe &= to._may_widen(to._offset(target._corner), lanes, lanes)
        with when(is_safe) as otherwise:
            at_once(amount)
        with otherwise():
            by_element()
    elif aligned and accesses == "trusted" and amount.type == boolean:
        # With no branch, a thread's loads overlap. Those that are not wanted read the first bytes.
        values = origin._read_aligned(select(amount, origin._offset(source._corner), 0), lanes)
        to.store(*target._corner, value=select(amount, values, 0), aligned=True)
    else:
        by_element()


def _amount(source: Tile, count: Operand | None, lanes: int) -> Value:
    """A number of elements from 0 to `lanes`, or a condition for all of them."""
    if count is None:
        corner, is_inside = source._locate((0,) * len(source._ref.shape))
        count = select(is_inside, source._ref.shape[-1] - corner[-1], 0)
    (amount,) = promote(count)
    return amount if amount.type == boolean else minimum(maximum(as_index(amount), 0), lanes)


def commit_copies() -> None:
    """Make one group of the copies that this thread has started since the last group."""
    if _has_groups():
        emit("commit")


def wait_copies(pending: int = 0) -> None:
    """Wait until only this thread's last `pending` groups may be unfinished.

    Other threads see what it copied after the next barrier.
    """
    if type(pending) is not int or pending < 0:
        raise KernelError(f"wait_copies takes a Python int from 0, not {pending!r}")
    if _has_groups():
        emit("wait", attribute=pending)


def _has_groups() -> bool:
    return machine().tensor_cores or machine().accesses == "checked"
