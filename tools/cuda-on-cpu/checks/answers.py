"""Hand-written kernels. Their answers are worked out with NumPy from the PTX ISA's definitions."""

from collections.abc import Callable

import numpy as np
from device import random_rows, report, run
from numpy.testing import assert_array_equal as same

LANE = np.arange(32)
GROUP, MEMBER = LANE[:, None] // 4, LANE[:, None] % 4


def check_shuffles() -> None:
    rows = random_rows(32)
    body = """
        shfl.sync.bfly.b32 %r1, %r0, 5, 31, -1;
        shfl.sync.up.b32 %r2, %r0, 3, 0, -1;
        shfl.sync.down.b32 %r3|%p, %r0, 3, 0x181f, -1;
        selp.u32 %r4, 1, 0, %p;
        shfl.sync.idx.b32 %r5, %r0, %r5, 31, -1;
        setp.lt.s32 %p, %r0, 0;
        vote.sync.ballot.b32 %r6, %p, -1;
        redux.sync.max.u32 %r7, %r0, -1;"""
    got, x = run(body, rows).T, rows[:, 0]
    same(got[1], x[LANE ^ 5])
    same(got[2], x[np.where(LANE >= 3, LANE - 3, LANE)])
    same(got[3], x[np.where(LANE % 8 < 5, LANE + 3, LANE)])  # In segments of 8 lanes.
    same(got[4], LANE % 8 < 5)
    same(got[5], x[rows[:, 5] % 32])
    same(got[6], ((x >> 31).astype("i8") << LANE).sum())
    same(got[7], x.max())


def check_lanes_meet_after_a_divergent_loop() -> None:
    rows = random_rows(32)
    body = """
        mov.u32 %u, 0;
    again:
        add.u32 %r1, %r1, %r0;
        add.u32 %u, %u, 1;
        setp.le.u32 %p, %u, %t;
        @%p bra again;
        shfl.sync.bfly.b32 %r2, %r1, 31, 31, -1;"""
    same(run(body, rows)[:, 2], (rows[:, 1] + rows[:, 0] * (LANE + 1).astype("u4"))[::-1])


def check_barrier_and_shared_memory() -> None:
    """Each of three blocks, whose last warp is not full, reverses its words."""
    rows = random_rows(300)
    body = """
        mov.u32 %u, %tid.x;
        mad.lo.s32 %r2, %u, 4, %s;
        st.shared.b32 [%r2], %r0;
        bar.sync 0;
        mad.lo.s32 %r2, %u, -4, %s;
        ld.shared.b32 %r1, [%r2+396];"""
    got = run(body, rows, blocks=3, shared=400)
    same(got[:, 1].reshape(3, 100), rows[:, 0].reshape(3, 100)[:, ::-1])


def check_atomics() -> None:
    rows, memory = random_rows(128), np.zeros(5, "u4")
    body = """
        atom.global.add.u32 %r1, [%memory], 1;
        red.global.max.s32 [%memory+4], %r0;
        red.global.xor.b32 [%memory+8], %r0;
        atom.global.cas.b32 %r2, [%memory+12], 0, %r0;
        red.global.add.f32 [%memory+16], 0f3E800000;"""
    got, x = run(body, rows, memory, blocks=2).T, rows[:, 0]
    same(np.sort(got[1]), np.arange(128))
    same(memory[:3], [128, x.view("i4").max(), np.bitwise_xor.reduce(x)])
    same(x[got[2] == 0], memory[3:4])  # Just one thread wins.
    same(memory.view("f4")[4], 32)


def check_dp4a() -> None:
    rows = random_rows(32)
    body = "dp4a.s32.s32 %r3, %r0, %r1, %r2;\n dp4a.u32.s32 %r4, %r0, %r1, %r2;"
    got = run(body, rows)
    for column, type in ((3, "i1"), (4, "u1")):
        products = rows.view(type)[:, :4].astype("i8") * rows.view("i1")[:, 4:8]
        same(got[:, column], (products.sum(1) + rows[:, 2]).astype("u4"))


def check_rounding() -> None:
    """(1 + 2^-12)^2 is halfway between two floats, so only an fma keeps its last bit."""
    rows = random_rows(1)
    rows.view("f4")[0, :4] = 1 + 2**-12, -(1 + 2**-11), 2.5, 3e9
    body = """
        fma.rn.f32 %r4, %r0, %r0, %r1;
        mul.rn.f32 %r5, %r0, %r0;
        mul.rp.f32 %r6, %r0, %r0;
        cvt.rni.s32.f32 %r7, %r2;
        cvt.rzi.s32.f32 %r8, %r3;
        cvt.rn.f16x2.f32 %r9, %r2, %r1;"""
    got = run(body, rows)[0]
    same(got.view("f4")[4:7], [2**-24, 1 + 2**-11, 1 + 2**-11 + 2**-23])
    same(got[7:10], [2, 2**31 - 1, 0x4100_BC00])


def multiply(type: str, sums: str, depth: int, pack: Callable) -> None:
    """D = A B + C with one mma. A register holds `each` values that are neighbours along k."""
    rng, each = np.random.default_rng(0), depth // 8
    a, b, c = (rng.integers(-128, 128, shape) for shape in [(16, depth), (depth, 8), (16, 8)])
    i = np.arange(4 * each)
    k = MEMBER * each + i % each
    rows, sum_type, j = random_rows(32), "f4" if sums == "f32" else "i4", np.arange(4)
    of_sums = GROUP + j // 2 * 8, MEMBER * 2 + j % 2
    rows[:, :4] = pack(a[GROUP + i // each % 2 * 8, k + i // (2 * each) * depth // 2]).view("u4")
    rows[:, 4:6] = pack(b[(k + i // each * depth // 2)[:, : 2 * each], GROUP]).view("u4")
    rows[:, 6:10] = c[of_sums].astype(sum_type).view("u4")
    body = f"""mma.sync.aligned.m16n8k{depth}.row.col.{sums}.{type}.{type}.{sums}
        {{%r10, %r11, %r12, %r13}}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {{%r6, %r7, %r8, %r9}};"""
    same(run(body, rows).view(sum_type)[:, 10:14], (a @ b + c)[of_sums])


def check_mma_f16() -> None:
    multiply("f16", "f32", 16, lambda x: x.astype("f2", order="C"))


def check_mma_bf16() -> None:
    multiply("bf16", "f32", 16, lambda x: (x.astype("f4").view("u4") >> 16).astype("u2", order="C"))


def check_mma_s8() -> None:
    multiply("s8", "s32", 32, lambda x: x.astype("i1", order="C"))


def check_ldmatrix() -> None:
    """Each lane stores one row of four 8x8 matrices, and then names the row of another lane."""
    rows = random_rows(32)
    body = """
        mad.lo.u32 %u, %t, 16, %s;
        st.shared.v4.b32 [%u], {%r0, %r1, %r2, %r3};
        bar.sync 0;
        xor.b32 %u, %t, 9;
        mad.lo.u32 %u, %u, 16, %s;
        ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r4, %r5, %r6, %r7}, [%u];
        ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%r8, %r9, %r10, %r11}, [%u];"""
    got = run(body, rows, shared=512).view("u2")
    matrices, i = rows.view("u2")[LANE ^ 9, :8].reshape(4, 8, 8), np.arange(8)
    same(got[:, 8:16], matrices[i // 2, GROUP, MEMBER * 2 + i % 2])
    same(got[:, 16:24], matrices[i // 2, MEMBER * 2 + i % 2, GROUP])


def check_cp_async() -> None:
    """A copy has not landed before its group is waited for, and a short one is padded with 0."""
    rows = random_rows(32)
    body = """
        mad.lo.u32 %u, %t, 32, %s;
        cp.async.cg.shared.global [%u], [%row], 16, 8;
        cp.async.commit_group;
        cp.async.ca.shared.global [%u+16], [%row+12], 4;
        cp.async.commit_group;
        cp.async.wait_group 1;
        ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%u];
        ld.shared.b32 %r8, [%u+16];
        cp.async.wait_group 0;
        ld.shared.b32 %r9, [%u+16];"""
    got = run(body, rows, shared=1024)
    same(got[:, 4:8], rows[:, :4] * [1, 1, 0, 0])
    assert (got[:, 8] != rows[:, 3]).all()
    same(got[:, 9], rows[:, 3])


def check_counts() -> None:
    body = """
        fma.rn.f32 %r0, %r1, %r2, %r3;
        mul.rn.f32 %r4, %r1, %r2;
        setp.lt.u32 %p, %t, 10;
        @%p add.rn.f32 %r5, %r1, %r2;
        ld.global.b32 %r6, [%memory];"""
    run(body, random_rows(192), blocks=3)
    figures = report()
    wanted = {"launches": 1, "threads": 192, "fma": 192, "mul_add": 202, "tensor_ops": 0}
    wanted |= {"bytes_read": 192 * 68, "bytes_written": 192 * 64, "synchronisations": 3}
    wanted |= {"host_to_device_bytes": 192 * 64 + 4, "device_to_host_bytes": 192 * 64 + 4}
    assert {name: figures["total"][name] for name in wanted} == wanted, figures["total"]
    assert figures["kernels"]["test"]["largest_launch"] == [3, 64]


def check_estimate_of_a_serial_loop() -> None:
    """100,000 dependent fmas take 4 cycles each at best, however idle the rest of the card is."""
    body = f"""
        mov.u32 %u, 0;
    again:
        {"fma.rn.f32 %r0, %r0, %r1, %r2;" * 100}
        add.u32 %u, %u, 1;
        setp.lt.u32 %p, %u, 1000;
        @%p bra again;"""
    run(body, random_rows(32))
    kernel = report()["kernels"]["test"]
    assert kernel["bound"] == "latency" and 230e-6 < kernel["estimated_seconds"] < 300e-6, kernel
