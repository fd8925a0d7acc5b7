import jax.numpy as jnp
import numpy as np
import pytest
from support import floats, ints, line_of

import taria
from taria import Tensor, f32, i32
from taria.dsl import _lang as kl
from taria.errors import KernelError
from taria.optimizers import Optimizer, Registry


def compile_with(op, kernel, model, *examples, target):
    registry = Registry()
    registry.register(target, Optimizer(name="test", kernels={op: kl.KernelChoice(kernel)}))
    return taria.compile(model, *examples, target=target, registry=registry)


def own_element(y):
    thread, block_size = kl.thread_id()
    (block,) = kl.programs(kl.ceil_div(y.size, block_size))
    return block * block_size + thread


def test_the_kernel_runs_in_place_of_the_body(runnable):
    @taria.op
    def identity(x):
        return x

    @kl.kernel
    def not_identity(x, y):
        i = own_element(y)
        with kl.when(i < y.size):
            y[i] = x[i] + 1

    x = ints(0, 9, 300)
    module = compile_with(identity, not_identity, identity, x, target=runnable)
    np.testing.assert_array_equal(module(x), x + 1)


def test_division_rounds_down_and_branches_carry_variables(runnable):
    @taria.op
    def mix(x, *, divisor):
        return jnp.where(x < 0, x // divisor, -x % divisor), jnp.minimum(x, 3)

    @kl.kernel
    def mix_kernel(x, y, z, *, divisor):
        i = own_element(y)
        with kl.when(i < y.size):
            result = kl.Variable(x[i])
            with kl.when(x[i] < 0) as otherwise:
                result.value //= divisor
            with otherwise():
                result.value = -result.value % divisor
            y[i], z[i] = result.value, kl.minimum(x[i], 3)

    x = np.arange(-20, 20, dtype=i32)
    module = compile_with(mix, mix_kernel, lambda x: mix(x, divisor=7), x, target=runnable)
    np.testing.assert_array_equal(module(x), mix(x, divisor=7))


def test_one_kernel_serves_every_size(runnable):
    @taria.op
    def row_sums(x):
        return x.sum(axis=1)

    @kl.kernel
    def row_sums_kernel(x, y):
        row = own_element(y)
        with kl.when(row < y.size):
            total = kl.Variable(0.0)
            for column in kl.loop(0, x.shape[1], unroll=4):
                total.value += x[row, column]
            y[row] = total.value

    def model(x: Tensor[f32, "rows", "columns"]):
        return row_sums(x)

    module = compile_with(row_sums, row_sums_kernel, model, target=runnable)
    for shape in [(1, 1), (3, 4), (130, 7), (1000, 33)]:
        np.testing.assert_allclose(module(floats(*shape)), floats(*shape).sum(axis=1), atol=1e-4)


def test_more_programs_than_a_device_has_blocks(runnable):
    @taria.op
    def copy(x):
        return x

    @kl.kernel
    def one_element_each(x, y):
        (i,) = kl.programs(y.size)
        with kl.when(kl.thread_id()[0] == 0):
            y[i] = x[i]

    x = np.arange(70_000, dtype=i32)
    model = taria.gpu.kernel(block_size=1)(copy)
    np.testing.assert_array_equal(
        compile_with(copy, one_element_each, model, x, target=runnable)(x), x
    )


def trace(body):
    @kl.kernel
    def kernel(x, y):
        kl.programs(1)
        body(x, y)

    kernel.trace([Tensor[f32, 4]], [Tensor[i32, 4]], {}, block_size=1)


def escapes_its_loop(x, y):
    for i in kl.loop(0, 4):
        inner = i + 1
    y[inner] = 0


def breaks(x, y):
    for _ in kl.loop(0, 4):
        break


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (escapes_its_loop, "outside the loop or branch that made it"),
        (breaks, "cannot be left with break"),
        (lambda x, y: 1 if x[0] > 0 else 2, "cannot branch on a run-time value"),
        (lambda x, y: range(y[0]), "not a Python int"),
        (lambda x, y: x[0] + y[0], "expected f32, but got i32"),
        (lambda x, y: y[0] + 0.5, "0.5 is not a value of type i32"),
        (lambda x, y: x[0] % 2, "mod is not defined on f32"),
        (lambda x, y: x[0, 0], "2 indices for a tensor of rank 1"),
        (lambda x, y: x.store(0, value=1.0), "cannot write to its inputs"),
        (lambda x, y: x.reshape(3), "cannot reshape"),
        (lambda x, y: kl.programs(2), r"calls programs\(\) once"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(KernelError, match=message):
        trace(mistake)


def test_a_mistake_is_reported_at_its_line():
    def body(x, y):
        y[0] = x[0]  # here

    with pytest.raises(KernelError) as caught:
        trace(body)
    assert caught.value.where.line == line_of("here")
