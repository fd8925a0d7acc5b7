"""Taking a call's memory from CUDA's pool, without a wait for the device."""

from iree.compiler import ir
from iree.compiler.dialects import stream, util

from taria.export._scratch import erase_keeping_order


def allocate_without_waiting(module: ir.Module) -> None:
    """Edit a CUDA module at `executable-targets`.

    IREE's queued allocations and frees make the caller wait for the device. So allocate at once,
    and leave it to reference counts to free: IREE holds a buffer until the work that uses it is
    done. A loop keeps its waits, or it would allocate for all its rounds ahead.
    """
    for function in list(module.body.operations):
        if isinstance(function, util.FuncOp) and "iree.abi.stub" in function.attributes:
            entry = function.regions[0].blocks[0]
            allocas = [each for each in entry if isinstance(each, stream.ResourceAllocaOp)]
            if allocas:
                with function.location:
                    _keep_until_next_call(function, list(map(_at_once, allocas)))


def _at_once(alloca: stream.ResourceAllocaOp) -> ir.Value:
    for user in [use.owner for use in alloca.results[0].uses]:
        if isinstance(user, stream.ResourceDeallocaOp):
            erase_keeping_order(user)
    with ir.InsertionPoint(alloca):
        types = (each.type for each in alloca.results)
        early = stream.ResourceAllocaOp(*types, alloca.storage_size, affinity=alloca.affinity)
        earlier = [early.result_timepoint, *filter(None, [alloca.await_timepoint])]
        ready = stream.timepoint_join(earlier)
    alloca.results[0].replace_all_uses_with(early.results[0])
    alloca.result_timepoint.replace_all_uses_with(ready)
    alloca.erase()
    return early.results[0]


def _keep_until_next_call(function: util.FuncOp, buffers: list[ir.Value]) -> None:
    """IREE's pool returns its free memory to the driver at every wait, and that cannot be changed.

    So globals hold a call's buffers until just before the next call allocates its own.
    """
    name, plain = function.sym_name.value, ir.Type.parse("!hal.buffer")
    kept = {f"{name}.kept_{n}": buffer for n, buffer in enumerate(buffers)}
    with ir.InsertionPoint(function):
        for each in kept:
            util.GlobalOp(each, ir.TypeAttr.get(plain), sym_visibility="private", is_mutable=True)
        signature = ir.TypeAttr.get(ir.FunctionType.get([], []))
        release = util.FuncOp(f"{name}.release", signature, sym_visibility="private")
    # Inlined, its stores would be dropped as dead. So would the globals, if nothing read them.
    release.attributes["inlining_policy"] = ir.Attribute.parse("#util.inline.never")
    with ir.InsertionPoint(release.body.blocks.append()):
        for each in kept:
            util.OptimizationBarrierOp([plain], [util.global_load(plain, each)])
            util.global_store(util.null(plain), each)
        util.ReturnOp([])
    with ir.InsertionPoint(buffers[0].owner):
        util.CallOp([], release.sym_name.value, [])
    for each, buffer in kept.items():
        with ir.InsertionPoint.after(buffer.owner):
            alloca = buffer.owner.opview
            size, encoding = alloca.storage_size, ir.Type.parse("tensor<?xi8>")
            exported = stream.tensor_export(
                plain, buffer, encoding, [size], size, affinity=alloca.affinity
            )
            util.global_store(exported, each)
