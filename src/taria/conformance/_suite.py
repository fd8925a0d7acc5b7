"""The whole suite, and a slice of it."""

from dataclasses import replace

from taria.conformance._benchmarks import benchmark_cases
from taria.conformance._case import Case
from taria.conformance._codecs import CodecCase, codec_cases
from taria.conformance._contractions import contraction_cases
from taria.conformance._elementwise import elementwise_cases
from taria.conformance._programs import RUN, generate
from taria.conformance._random_graphs import random_cases
from taria.conformance._structured import structured_cases

_RANDOM_GRAPHS = 90
_PROGRAM_SEEDS = range(0, 30 * RUN, RUN // 3)  # Three of each dtype and shape.
# A prime, so that the slice does not fall in step with the lists of dtypes.
_QUICK_STRIDE = 53


def all_cases() -> list[Case | CodecCase]:
    return [*_checks(), *benchmark_cases(), *codec_cases()]


def quick_cases() -> list[Case]:
    return _checks()[::_QUICK_STRIDE]


def _checks() -> list[Case]:
    programs = [generate(seed).case(f"program_{seed}") for seed in _PROGRAM_SEEDS]
    for seed in _PROGRAM_SEEDS[::3]:
        programs.append(replace(generate(seed + 1), any_rows=True).case(f"any_rows_{seed + 1}"))
    return [
        *elementwise_cases(),
        *structured_cases(),
        *random_cases(_RANDOM_GRAPHS),
        *programs,
        *contraction_cases(),
    ]
