"""The whole suite, and a slice of it."""

from taria.conformance._benchmarks import benchmark_cases
from taria.conformance._case import Case
from taria.conformance._elementwise import elementwise_cases
from taria.conformance._random_graphs import random_cases
from taria.conformance._structured import structured_cases

_RANDOM_GRAPHS = 90
# A prime, so that the slice does not fall in step with the lists of dtypes.
_QUICK_STRIDE = 53


def all_cases() -> list[Case]:
    return [*_checks(), *benchmark_cases()]


def quick_cases() -> list[Case]:
    return _checks()[::_QUICK_STRIDE]


def _checks() -> list[Case]:
    return [*elementwise_cases(), *structured_cases(), *random_cases(_RANDOM_GRAPHS)]
