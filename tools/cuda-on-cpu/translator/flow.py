"""Ordering a kernel's code so that branches go forward, except to repeat a loop.

A loop's blocks also stay together. Then lanes that part meet again as early as they can.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from form import Form
from scopes import Label, Negated, Register, Statement


@dataclass(eq=False)
class Block:
    label: Label
    forms: list[Form] = field(default_factory=list)
    falls_to: "Block | None" = None
    successors: list["Block"] = field(default_factory=list)


def arrange(items: list[Form | Label]) -> list[Block]:
    blocks = _split(_without_guarded_waits(items))
    ordered = _order(blocks[0], set(blocks))
    for block, following in zip(ordered, [*ordered[1:], None], strict=False):
        if block.falls_to not in (None, following):
            block.forms.append(_jump(block.falls_to.label))
    return ordered


def _jump(target: Label, guard: Register | Negated | None = None) -> Form:
    return Form(Statement("bra", [target], guard, 0), None)


def _without_guarded_waits(items: list[Form | Label]) -> Iterator[Form | Label]:
    """Only plain instructions and branches keep their predicates. Others are jumped over."""
    for item in items:
        if isinstance(item, Form) and item.guard and item.kind not in ("plain", "branch"):
            skip = _jump(Label(), item.guard if item.is_negated else Negated(item.guard))
            item.guard = None
            yield from (skip, item, skip.target)
        else:
            yield item


def _split(items: Iterator[Form | Label]) -> list[Block]:
    blocks = [Block(Label())]
    for item in items:
        last = blocks[-1]
        if isinstance(item, Label):
            blocks.append(Block(item))
            last.falls_to = blocks[-1]
            continue
        last.forms.append(item)
        if item.kind in ("branch", "exit", "trap"):
            blocks.append(Block(Label()))
            last.falls_to = blocks[-1] if item.guard else None
    labelled = {block.label: block for block in blocks}
    for block in blocks:
        targets = [labelled[form.target] for form in block.forms[-1:] if form.target]
        block.successors = targets + [block.falls_to] * bool(block.falls_to)
    return blocks


def _order(head: Block, region: set[Block]) -> list[Block]:
    """Cut the edges back to the head. The cycles that remain are inner loops."""
    inner = region - {head}
    forward = _depth_first(head, lambda block: (b for b in block.successors if b in inner))[::-1]
    predecessors = {block: [] for block in forward}
    for block in forward:
        for successor in inner.intersection(block.successors):
            predecessors[successor].append(block)
    ordered, done = [], set()

    def pending_predecessors(block: Block) -> Iterator[Block]:
        return (each for each in predecessors[block] if each not in done)

    for block in forward:
        if block not in done:
            loop = set(_depth_first(block, pending_predecessors))
            done |= loop
            ordered += _order(block, loop) if len(loop) > 1 else [block]
    return ordered


def _depth_first(start: Block, neighbours: Callable[[Block], Iterable[Block]]) -> list[Block]:
    """The blocks that can be reached, each after those that were found from it."""
    finished, seen, stack = [], {start}, [(start, neighbours(start))]
    while stack:
        block = next((each for each in stack[-1][1] if each not in seen), None)
        if block:
            seen.add(block)
            stack.append((block, neighbours(block)))
        else:
            finished.append(stack.pop()[0])
    return finished
