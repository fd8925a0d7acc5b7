"""Clearing a kernel's outputs before it runs."""

from functools import reduce

from taria import lang as kl

_PER_PROGRAM = 4096


def zeros(*tensors: kl.Ref, ignored: int) -> None:
    outputs = tensors[ignored:]
    thread, block_size = kl.thread_id()
    (program,) = kl.programs(
        kl.ceil_div(reduce(kl.maximum, [each.size for each in outputs]), _PER_PROGRAM)
    )
    start = program * _PER_PROGRAM
    for output in outputs:
        for position in kl.loop(
            start + thread, kl.minimum(start + _PER_PROGRAM, output.size), block_size
        ):
            output.reshape(output.size)[position] = False
