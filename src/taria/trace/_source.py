"""Finding the user's line among the frames of JAX, Flax and Taria."""

import inspect
import linecache
import re
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jax._src import config

from taria.errors import ModelError, SourceLine, TariaError

_LIBRARIES = ("taria", "jax", "jaxlib", "flax", "numpy")


@cache
def _is_user_file(file: str) -> bool:
    if file.startswith("<frozen"):
        return False
    path = Path(file)
    if path.is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in path.parts:
        return False
    roots = (
        Path(spec.origin).parent for spec in map(find_spec, _LIBRARIES) if spec and spec.origin
    )
    return not any(map(path.is_relative_to, roots))


def user_line(frames: Iterable[tuple[str, int]]) -> SourceLine | None:
    """The first of these (file, line) pairs that the user wrote."""
    return next((SourceLine(file, line) for file, line in frames if _is_user_file(file)), None)


def calling_line() -> SourceLine | None:
    """The user's line that is running now."""
    frames = traceback.walk_stack(inspect.currentframe())
    return user_line((frame.f_code.co_filename, line) for frame, line in frames)


def definition_line(function: Callable[..., Any]) -> SourceLine | None:
    """The `def` line of a function, past any decorators."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return None
    first = code.co_firstlineno
    lines = [text.lstrip() for text in linecache.getlines(code.co_filename)[first - 1 :]]
    if lines and lines[0].startswith("@"):
        first += next((n for n, text in enumerate(lines) if text.startswith("def ")), 0)
    return user_line([(code.co_filename, first)])


def without_locations() -> AbstractContextManager[Any]:
    """Keep paths out of what JAX lowers, so that it is the same from any directory."""
    return config.traceback_in_locations_limit(0)


def summary(error: BaseException) -> str:
    """An exception in one line. JAX follows the cause with pages of background."""
    first = next(iter(str(error).strip().splitlines()), "")
    first = re.sub(r"\s+", " ", first)[:400]
    return f"{type(error).__name__}: {first}" if first else type(error).__name__


@contextmanager
def running_user_code(fallback: SourceLine | None = None) -> Iterator[None]:
    """Report whatever the user's code raises as one of our errors, at the user's line."""
    try:
        yield
    except TariaError as error:
        error.where = error.where or raising_line(error) or fallback
        raise
    except SyntaxError as error:
        where = SourceLine(error.filename, error.lineno or 1) if error.filename else fallback
        raise ModelError(f"syntax error: {error.msg}", where=where) from None
    except (Exception, SystemExit) as error:
        where = raising_line(error) or fallback
        raise ModelError(summary(error), where=where, hint=_hint(error)) from error


def raising_line(error: BaseException) -> SourceLine | None:
    frames = list(traceback.walk_tb(error.__traceback__))
    return user_line((frame.f_code.co_filename, line) for frame, line in reversed(frames))


def _hint(error: BaseException) -> str | None:
    match type(error).__name__:
        case "TracerBoolConversionError":
            return "Python cannot branch on a tensor's value: use jnp.where or lax.cond"
        case "TracerArrayConversionError":
            return "use jax.numpy in place of numpy on the function's arguments"
    return None
