"""The generator of whole programs, and that it finds what it is for."""

import pytest
from fuzz_programs import check, shrunk
from support import require_device

from taria.conformance._programs import RUN, Program, Step, generate, shrink
from taria.conformance._programs._ops import OPERATIONS
from taria.conformance._programs._program import CONTROLS
from taria.export import _executable, _iree
from taria.targets import get_target
from taria.targets._catalog import in_process_target

SEEDS = range(0, 8 * RUN, RUN // 3)


def ops(steps):
    return [op for step in steps for op in (step.op, *ops(step.body))]


def faults(seeds, target):
    require_device(target)
    results = check({f"p{s}": generate(s) for s in seeds}, [in_process_target(target, None)])
    assert len(results) == len(seeds)
    return [result for result in results if result.status != "matched"]


def test_programs_are_seeded_and_reach_every_op_and_type():
    programs = list(map(generate, range(5 * RUN)))
    assert programs == list(map(generate, range(5 * RUN)))
    assert {op for program in programs for op in ops(program.steps)} == {*OPERATIONS, *CONTROLS}
    assert {program.dtype for program in programs} == {"f32", "i32", "bf16", "f16", "i16"}
    assert min(len(program.results) for program in programs) == 2


def test_shrinking_leaves_only_what_fails():
    def fails(program):
        return any(step.op == "while" and "paste" in ops(step.body) for step in program.steps)

    small = shrink(next(filter(fails, map(generate, range(999)))), fails)
    assert ops(small.steps) == ["while", "paste"] and len(small.results) == 1
    assert len(small(*small.case("small").arguments)) == 1


@pytest.mark.extended
def test_a_slice_matches_jax(runnable):
    assert faults(SEEDS, runnable) == []


@pytest.mark.extended
@pytest.mark.parametrize("seed", [135, 783, 1640, 2221, 2268, 2358, 2544, 2612, 2962])
def test_programs_that_iree_rejects_or_gets_wrong_unaided(seed):
    """Each is alone in its module, so that none profits from another's second try."""
    assert faults([seed], "cuda") == []


@pytest.mark.extended
def test_a_loop_over_constants():
    steps = Step("table", 0, 0), Step("scan", 2, 2, 4, (Step("cast", 2, 3, 1),))
    (result,) = check({"loop": Program("bf16", (16, 16), steps, (2, 3))}, [get_target("cpu")])
    assert result.status == "matched", result


@pytest.mark.extended
def test_it_finds_kernels_that_ignore_offsets(monkeypatch):
    monkeypatch.setattr(_executable, "is_llvm_gpu", lambda target: False)
    assert faults(range(4), "cuda")


@pytest.mark.extended
def test_it_finds_and_shrinks_scatters_that_share_a_buffer(monkeypatch):
    monkeypatch.setattr(_iree, "needs_barriers_moved", lambda module: False)
    (fault,) = faults([14], "cpu")
    small = shrunk(generate(14), get_target("cpu"), fault.status)
    assert ops(small.steps).count("histogram") == 2 and len(small.results) == 1
