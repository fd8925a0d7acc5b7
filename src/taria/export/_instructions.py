"""Lowering a traced kernel's instructions to MLIR's arith, vector, memref and scf dialects."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, llvm, memref, scf, vector

from taria.dsl._lang._program import Instruction, Type
from taria.dsl._lang._values import COMPARISONS

_INTEGER = {
    "add": arith.addi,
    "sub": arith.subi,
    "mul": arith.muli,
    "and": arith.andi,
    "or": arith.ori,
}
_FLOAT = {"add": arith.addf, "sub": arith.subf, "mul": arith.mulf}
_INTEGER_PREDICATES = dict(zip(COMPARISONS, ("eq", "ne", "slt", "sle", "sgt", "sge"), strict=True))
_FLOAT_PREDICATES = dict(zip(COMPARISONS, ("OEQ", "UNE", "OLT", "OLE", "OGT", "OGE"), strict=True))


def mlir_type(type: Type) -> ir.Type:
    element = ir.Type.parse("i1" if type.element == "bool" else type.element)
    return element if type.lanes == 1 else ir.VectorType.get([type.lanes], element)


def index_constant(number: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), number)


class Lowering:
    """Builds MLIR at the current insertion point.

    Variables become SSA values: loops and branches carry those that they assign.

    Args:
        environment: Gives the value of what comes from outside the body: an `argument`, a
            `size`, `scratch` memory, the `program_id` or the `thread_id`.
        on_gpu: Whether the code generator is a GPU's.
    """

    def __init__(self, environment: Callable[[Instruction], ir.Value], *, on_gpu: bool) -> None:
        self._environment = environment
        self._on_gpu = on_gpu
        self._values: dict[Instruction, Any] = {}

    def block(self, instructions: Iterable[Instruction]) -> None:
        for instruction in instructions:
            self._values[instruction] = self._lower(instruction)

    def expression(self, instruction: Instruction) -> ir.Value:
        """Lower one instruction and only what it depends on."""
        if instruction not in self._values:
            for operand in instruction.operands:
                self.expression(operand)
            self.block([instruction])
        return self._values[instruction]

    def _lower(self, instruction: Instruction) -> Any:
        operands = [self._values[operand] for operand in instruction.operands]
        match instruction.op:
            case "argument" | "size" | "scratch" | "program_id" | "thread_id":
                return self._environment(instruction)
            case "declare" | "read":
                return operands[0]
            case "assign":
                self._values[instruction.operands[0]] = operands[1]
            case "store":
                _store(*operands)
            case "loop":
                self._loop(instruction, *operands)
            case "when":
                self._when(instruction, *operands)
            case _:
                return self._compute(instruction, operands)
        return None

    def _compute(self, instruction: Instruction, operands: list[ir.Value]) -> ir.Value:
        op, type = instruction.op, instruction.type
        assert type is not None
        result = mlir_type(type)
        on_floats = any(each.type and each.type.is_float for each in instruction.operands)
        match op:
            case "constant":
                return arith.constant(
                    result, (float if type.is_float else int)(instruction.attribute)
                )
            case "splat":
                return vector.broadcast(result, *operands)
            case "load" if type.lanes == 1:
                return memref.load(operands[0], operands[1:])
            case "load":
                return vector.load(result, operands[0], operands[1:])
            case "select":
                return arith.select(*operands)
            case "cast":
                return arith.index_cast(result, *operands)
            case "fma" if self._on_gpu:  # GPU compilers contract these two themselves.
                return arith.addf(arith.mulf(*operands[:2]), operands[2])
            case "fma":  # Unlike math.fma, this needs no libm on a CPU without the instruction.
                return llvm.intr_fmuladd(*operands)
            case "sum_lanes":
                reorder = {"fastmath": arith.FastMathFlags.reassoc} if on_floats else {}
                return vector.reduction(result, vector.CombiningKind.ADD, *operands, **reorder)
            case "floordiv":
                return arith.floordivsi(*operands)
            case "mod":
                return arith.subi(operands[0], arith.muli(arith.floordivsi(*operands), operands[1]))
            case _ if op in COMPARISONS and on_floats:
                return arith.cmpf(arith.CmpFPredicate[_FLOAT_PREDICATES[op]], *operands)
            case _ if op in COMPARISONS:
                return arith.cmpi(arith.CmpIPredicate[_INTEGER_PREDICATES[op]], *operands)
        return (_FLOAT if on_floats else _INTEGER)[op](*operands)

    def _loop(self, loop: Instruction, start: ir.Value, stop: ir.Value) -> None:
        step, unroll = loop.attribute
        if unroll > 1:
            stride = index_constant(step * unroll)
            span = arith.maxsi(arith.subi(stop, start), index_constant(0))
            middle = arith.addi(start, arith.subi(span, arith.remui(span, stride)))
            self._unrolled_loop(loop, start, middle, step, unroll)
            start = middle
        self._unrolled_loop(loop, start, stop, step, 1)

    def _unrolled_loop(
        self, loop: Instruction, start: ir.Value, stop: ir.Value, step: int, copies: int
    ) -> None:
        counter, *body = loop.blocks[0]
        carried = _assigned_variables(loop)
        lowered = scf.ForOp(start, stop, index_constant(step * copies), self._read(carried))
        with ir.InsertionPoint(lowered.body):
            self._write(carried, lowered.inner_iter_args)
            for copy in range(copies):
                offset = index_constant(copy * step)
                self._values[counter] = arith.addi(lowered.induction_variable, offset)
                self.block(body)
            scf.yield_(self._read(carried))
        self._write(carried, lowered.results)

    def _when(self, branch: Instruction, condition: ir.Value) -> None:
        carried = _assigned_variables(branch)
        before = self._read(carried)
        lowered = scf.IfOp(condition, [value.type for value in before], has_else=True)
        for side, body in zip((lowered.then_block, lowered.else_block), branch.blocks, strict=True):
            with ir.InsertionPoint(side):
                self._write(carried, before)
                self.block(body)
                scf.yield_(self._read(carried))
        self._write(carried, lowered.results)

    def _read(self, variables: Sequence[Instruction]) -> list[ir.Value]:
        return [self._values[variable] for variable in variables]

    def _write(self, variables: Sequence[Instruction], values: Iterable[ir.Value]) -> None:
        self._values.update(zip(variables, values, strict=True))


def _assigned_variables(control: Instruction) -> list[Instruction]:
    """The variables that a loop or branch assigns and that were declared outside it."""
    inside = list(control.walk())
    declared = set(inside)
    assigned = (each.operands[0] for each in inside if each.op == "assign")
    return list(dict.fromkeys(variable for variable in assigned if variable not in declared))


def _store(
    buffer: ir.Value, offset: ir.Value, value: ir.Value, count: ir.Value | None = None
) -> None:
    is_vector = isinstance(value.type, ir.VectorType)
    if count is None:
        (vector.store if is_vector else memref.store)(value, buffer, [offset])
    elif is_vector:
        mask_type = ir.VectorType.get(value.type.shape, ir.IntegerType.get_signless(1))
        vector.maskedstore(buffer, [offset], vector.create_mask(mask_type, [count]), value)
    else:
        guard = scf.IfOp(arith.cmpi(arith.CmpIPredicate.sgt, count, index_constant(0)))
        with ir.InsertionPoint(guard.then_block):
            memref.store(value, buffer, [offset])
            scf.yield_([])
