"""`@gpu.kernel`, which marks a model's entry points."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ParamSpec, TypeVar, overload

from taria.errors import ModelError

__all__ = ["kernel"]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}


@dataclass(frozen=True)
class _Launch:
    block_size: int | None = None
    shared_mem: int | None = None


@overload
def kernel(function: Callable[_P, _R], /) -> Callable[_P, _R]: ...
@overload
def kernel(
    *, block_size: int | None = None, shared_mem: int | str | None = None
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]: ...
def kernel(
    function: Any = None, /, *, block_size: int | None = None, shared_mem: int | str | None = None
) -> Any:
    """Mark a function as an entry point. It stays an ordinary JAX function.

    Args:
        function: The function, when the decorator is used bare.
        block_size: Threads in a block on a GPU.
        shared_mem: The shared memory that a block may use: bytes, or text such as "32kb".
    """
    if block_size is not None and not _is_count(block_size, least=1):
        raise ModelError(f"block_size must be a whole number from 1, not {block_size!r}")
    launch = _Launch(
        None if block_size is None else int(block_size),
        None if shared_mem is None else _byte_count(shared_mem),
    )

    def mark(function: Callable[_P, _R]) -> Callable[_P, _R]:
        if not callable(function):
            raise ModelError(
                f"gpu.kernel decorates a function, not {function!r}",
                hint="give its settings by keyword: @gpu.kernel(block_size=256)",
            )

        @functools.wraps(function, updated=())
        def entry_point(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            return function(*args, **kwargs)

        entry_point._taria_launch = launch  # type: ignore[attr-defined]
        return entry_point

    return mark if function is None else mark(function)


def _launch_of(value: object) -> _Launch | None:
    """The settings of an entry point, or None for anything else."""
    launch = getattr(value, "_taria_launch", None) if callable(value) else None
    return launch if isinstance(launch, _Launch) else None


def _is_count(value: object, *, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _byte_count(size: int | str) -> int:
    if _is_count(size, least=0):
        return int(size)
    # Shared memory is sized in powers of two, so "kb" means KiB.
    pattern = r"\s*(\d+(?:\.\d+)?)\s*(?:([km])i?)?b?\s*"
    if isinstance(size, str) and (match := re.fullmatch(pattern, size.lower())):
        count = float(match[1]) * _UNITS[match[2] or ""]
        if count.is_integer():
            return int(count)
    raise ModelError(f'shared_mem must be a size such as "32kb" or 32768, not {size!r}')
