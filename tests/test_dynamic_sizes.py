"""One module for every size."""

from dynamic_cases import SIZES
from support import assert_matches_jax, build, floats, ints

from taria._sizes import evaluate_size


def example(type, sizes):
    shape = [evaluate_size(str(size), sizes, min, max) for size in type.shape]
    if type.dtype.kind in "iu":
        return ints(-3, 24, *shape).astype(type.dtype)
    return floats(*shape, dtype=type.dtype)


def check(cases, target, **options):
    module = build(cases, target, **options).module()
    for sizes in SIZES:
        calls = {
            name: (function, *(example(type, sizes) for type in types))
            for name, (function, *types) in cases.items()
        }
        assert_matches_jax(module, calls)
