"""The launch grid, loops and branches."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from taria.dsl._lang._program import Instruction, boolean, emit, index, recorder
from taria.dsl._lang._values import Operand, Value, full
from taria.errors import KernelError


def programs(*grid: Operand) -> list[Value]:
    """Launch one program for each point of a grid, and return this one's coordinates.

    A program is a block of threads on a GPU, and a task for one core on a CPU. Neighbours
    along the last axis tend to run together.
    """
    program = recorder().program
    if program.grid is not None or len(recorder().open_blocks) > 1:
        raise KernelError("a kernel calls programs() once, outside any loop or branch")
    program.grid = full(index, math.prod(grid)).instruction
    rest = Value(emit("program_id", type=index))
    coordinates = []
    for size in reversed(grid[1:]):
        coordinates.append(rest % size)
        rest //= size
    return [rest, *reversed(coordinates)]


def thread_id() -> tuple[Value, int]:
    """This thread's position in its block, and the block's size. On a CPU those are 0 and 1."""
    return Value(emit("thread_id", type=index)), recorder().program.block_size


def loop(start: Operand, stop: Operand, step: int = 1, *, unroll: int = 1) -> Iterator[Value]:
    """A run-time `range`: `for i in loop(0, n)` traces its body once."""
    if not isinstance(step, int) or step < 1:
        raise KernelError(f"a loop's step must be a positive Python int, not {step!r}")
    bounds = (full(index, bound).instruction for bound in (start, stop))
    (body,) = emit("loop", *bounds, attribute=(step, unroll), blocks=1).blocks
    recorder().open_blocks.append(body)
    yield Value(emit("counter", type=index))
    recorder().close(body)


@contextmanager
def when(condition: Value) -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """A run-time `if`. For an `else`: `with when(c) as otherwise:`, then `with otherwise():`."""
    branch = emit("when", full(boolean, condition).instruction, blocks=2)

    def otherwise() -> AbstractContextManager[None]:
        if recorder().open_blocks[-1][-1:] != [branch]:
            raise KernelError("otherwise() must directly follow its when()")
        return _inside(branch.blocks[1])

    with _inside(branch.blocks[0]):
        yield otherwise


@contextmanager
def _inside(block: list[Instruction]) -> Iterator[None]:
    recorder().open_blocks.append(block)
    yield
    recorder().close(block)
