"""Wrapping a traced kernel as an IREE executable, which IREE compiles but does not reshape."""

import math
from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import arith, builtin, func, gpu, iree_codegen, memref, scf, stream

from taria.dsl._lang._program import Instruction, Program
from taria.errors import KernelError
from taria.export._instructions import Lowering, index_constant, mlir_type
from taria.targets import GpuLimits, Target

_CACHE_LINE = 64


def build_executable(
    name: str, program: Program, tensors: Sequence[ir.RankedTensorType], target: Target
) -> None:
    """Insert an executable that takes a buffer for each tensor, and each unknown size.

    IREE's order of arguments is the inputs, the sizes, then the outputs.
    """
    limits = target.hardware if isinstance(target.hardware, GpuLimits) else None
    executable = stream.ExecutableOp(name, sym_visibility="private")
    with ir.InsertionPoint(executable.body.blocks.append()):
        export = stream.ExecutableExportOp(name, ir.FlatSymbolRefAttr.get(name))
        _build_grid(export, program, _size_count(tensors), limits)
        with ir.InsertionPoint(builtin.ModuleOp().body):
            _build_function(name, program, tensors, limits)
        stream.ExecutableEndOp()


def _size_count(tensors: Sequence[ir.RankedTensorType]) -> int:
    return sum(tensor.is_dynamic_dim(axis) for tensor in tensors for axis in range(tensor.rank))


def _program_count(program: Program, sizes: Sequence[ir.Value]) -> ir.Value:
    def size(instruction: Instruction) -> ir.Value:
        if instruction.op != "size":
            raise KernelError("a kernel's grid may depend only on the sizes of its tensors")
        return sizes[instruction.attribute]

    assert program.grid is not None
    return Lowering(size, on_gpu=False).expression(program.grid)


def _build_grid(export: ir.OpView, program: Program, sizes: int, limits: GpuLimits | None) -> None:
    block = export.workgroup_count.blocks.append(*[ir.IndexType.get()] * sizes)
    with ir.InsertionPoint(block):
        count = _program_count(program, block.arguments)
        if limits:
            count = arith.minsi(count, index_constant(limits.blocks))
        stream.ReturnOp([count, index_constant(1), index_constant(1)])


def _build_function(
    name: str, program: Program, tensors: Sequence[ir.RankedTensorType], limits: GpuLimits | None
) -> None:
    binding, size_count = ir.Type.parse("!stream.binding"), _size_count(tensors)
    outputs = len(tensors) - program.inputs
    parameters = (
        [binding] * program.inputs + [ir.IndexType.get()] * size_count + [binding] * outputs
    )
    function = func.FuncOp(name, (parameters, []))
    function.attributes["translation_info"] = iree_codegen.TranslationInfoAttr.get(
        iree_codegen.NoPipelineAttr.get(),
        workgroup_size=[program.block_size, 1, 1] if limits else None,
    )
    with ir.InsertionPoint(function.add_entry_block()):
        bindings = [argument for argument in function.arguments if argument.type == binding]
        sizes = [argument for argument in function.arguments if argument.type != binding]
        buffers = _flat_buffers(bindings, tensors, sizes)
        scratch = {  # LLVM wants stack memory in the entry block.
            each: _allocate(each)
            for outer in program.body
            for each in outer.walk()
            if each.op == "scratch"
        }

        def run(program_id: ir.Value) -> None:
            def environment(instruction: Instruction) -> ir.Value:
                match instruction.op:
                    case "argument":
                        return buffers[instruction.attribute]
                    case "size":
                        return sizes[instruction.attribute]
                    case "scratch":
                        return scratch[instruction]
                    case "program_id":
                        return program_id
                return gpu.thread_id(gpu.Dimension.x) if limits else index_constant(0)

            Lowering(environment, on_gpu=limits is not None).block(program.body)

        workgroup = stream.dispatch_workgroup_id(0)
        if limits:  # Past the device's limit on blocks, each block runs several programs.
            shares = scf.ForOp(
                workgroup, _program_count(program, sizes), index_constant(limits.blocks)
            )
            with ir.InsertionPoint(shares.body):
                run(shares.induction_variable)
                scf.yield_([])
        else:
            run(workgroup)
        func.return_([])


def _flat_buffers(
    bindings: Sequence[ir.Value], tensors: Sequence[ir.RankedTensorType], sizes: Sequence[ir.Value]
) -> list[ir.Value]:
    remaining = iter(sizes)
    buffers = []
    for binding, tensor in zip(bindings, tensors, strict=True):
        known = math.prod(size for size in tensor.shape if size >= 0)
        length = index_constant(known)
        for _ in range(_size_count([tensor])):
            length = arith.muli(length, next(remaining))
        static = tensor.has_static_shape
        shape = [known if static else ir.ShapedType.get_dynamic_size()]
        type = ir.MemRefType.get(shape, tensor.element_type)
        buffers.append(
            stream.binding_subspan(type, binding, index_constant(0), [] if static else [length])
        )
    return buffers


def _allocate(scratch: Instruction) -> ir.Value:
    assert scratch.type is not None
    type = ir.MemRefType.get([scratch.attribute], mlir_type(scratch.type))
    return memref.alloca(type, [], [], alignment=_CACHE_LINE)
