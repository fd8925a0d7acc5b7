"""What tracing a kernel records: typed instructions in nested blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from taria.errors import KernelError


@dataclass(frozen=True)
class Type:
    """A scalar, or with several lanes a vector. `f32 * 8` is a vector of eight floats."""

    element: str
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.element in ("f32", "f64")

    @property
    def scalar(self) -> "Type":
        return replace(self, lanes=1)

    def __mul__(self, lanes: int) -> "Type":
        return replace(self, lanes=lanes)

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"{self.element}x{self.lanes}"


boolean, index, i32, f32 = Type("bool"), Type("index"), Type("i32"), Type("f32")


@dataclass(frozen=True, eq=False)
class Instruction:
    """One step. It stands for its own result, as the operand of later instructions."""

    op: str
    operands: tuple["Instruction", ...]
    type: Type | None
    attribute: Any
    blocks: tuple[list["Instruction"], ...]

    def walk(self) -> Iterator["Instruction"]:
        """This instruction and all those inside it."""
        yield self
        for block in self.blocks:
            for instruction in block:
                yield from instruction.walk()


@dataclass
class Program:
    """A traced kernel."""

    inputs: int  # How many of its tensors it only reads. The rest are outputs.
    block_size: int
    body: list[Instruction] = field(default_factory=list)
    # The number of programs to launch, a function of the arguments' sizes alone.
    grid: Instruction | None = None


class Recorder:
    """Appends instructions to the innermost open block."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.open_blocks = [program.body]
        self._homes: dict[Instruction, list[Instruction]] = {}

    def add(self, instruction: Instruction) -> Instruction:
        for operand in instruction.operands:
            if not any(self._homes.get(operand) is block for block in self.open_blocks):
                raise KernelError(
                    "a value is used outside the loop or branch that made it",
                    hint="carry it out in a Variable that is declared before the loop or branch",
                )
        self.open_blocks[-1].append(instruction)
        self._homes[instruction] = self.open_blocks[-1]
        return instruction

    def close(self, block: list[Instruction]) -> None:
        if self.open_blocks.pop() is not block:
            raise KernelError("a run-time loop cannot be left with break or return")


_recorder: ContextVar[Recorder] = ContextVar("taria_kernel_recorder")


@contextmanager
def recording(program: Program) -> Iterator[None]:
    token = _recorder.set(Recorder(program))
    try:
        yield
        recorder().close(program.body)
    finally:
        _recorder.reset(token)


def recorder() -> Recorder:
    try:
        return _recorder.get()
    except LookupError:
        raise KernelError("the kernel language works only inside a kernel") from None


def emit(
    op: str,
    *operands: Instruction,
    type: Type | None = None,
    attribute: Any = None,
    blocks: int = 0,
) -> Instruction:
    instruction = Instruction(op, operands, type, attribute, tuple([] for _ in range(blocks)))
    return recorder().add(instruction)
