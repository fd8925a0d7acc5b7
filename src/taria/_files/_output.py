"""Writing files, with errors that name them and no half-written result."""

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from taria.errors import FileError


def make_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the directory {path}: {error.strerror}") from None


def check_writable(path: Path) -> None:
    """Fail before long work is done for an output that has nowhere to go."""
    try:
        if path.is_dir():
            raise FileError(f"cannot write {path}: it is a directory")
        if not path.parent.is_dir():
            raise FileError(f"cannot write {path}: there is no directory {path.parent}")
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write files so that none is replaced until all of them are safely on disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            check_writable(path)
            if path.exists() and not path.is_file():
                path.write_bytes(data)  # A pipe or /dev/null is written to, never replaced.
                continue
            drafts[path] = _draft_of(path)
            with drafts[path].open("xb") as file:
                file.write(data)
                _sync(file)
        for path, draft in drafts.items():
            draft.replace(path.resolve())
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            if os.path.lexists(draft):
                draft.unlink()


@contextmanager
def atomic_output(path: Path, *, replace: bool) -> Iterator[BinaryIO]:
    """A seekable file that becomes `path` once the block has ended and all is safely on disk."""
    check_writable(path)
    draft = _draft_of(path)
    try:
        if path.is_fifo():
            raise FileError(f"cannot write {path}: it is a pipe", hint="name a file")
        if path.exists() and not path.is_file():
            with path.open("wb") as device:  # /dev/null is written to, never replaced.
                yield device
            return
        nameless = _open_nameless(draft.parent)
        with nameless or draft.open("xb") as file:
            yield file
            _sync(file)
            if nameless:
                _give_name(nameless, draft)
        if path.exists() and not replace:
            raise FileError(f"{path} appeared while it was being written, and is left as it is")
        draft.replace(path.resolve())
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()


@contextmanager
def atomic_path(path: Path, *, replace: bool) -> Iterator[Path]:
    """`atomic_output`, for a library that makes a file or a directory itself, from its path."""
    draft, old = _draft_of(path), _draft_of(path)
    try:
        if not path.parent.is_dir():
            raise FileError(f"cannot write {path}: there is no directory {path.parent}")
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise FileError(f"cannot write {path}: it is a pipe or a device", hint="name a file")
        yield draft
        for written in (draft, *draft.rglob("*")):
            if written.is_file():
                with written.open("rb") as file:
                    _sync(file)
        if path.exists() and not replace:
            raise FileError(f"{path} appeared while it was being written, and is left as it is")
        _swap(draft, path.resolve(), old)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        for leftover in (draft, old) if path.exists() else (draft,):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)


def _swap(new: Path, path: Path, old: Path) -> None:
    """No rename replaces a directory, so that moves aside first."""
    try:
        if new.is_dir() and path.exists():
            path.rename(old)
        new.replace(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)


def _draft_of(path: Path) -> Path:
    return path.resolve().with_name(f".taria-{secrets.token_hex(8)}.part")


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _open_nameless(directory: Path) -> BinaryIO | None:
    """Even a killed process leaves nothing of such a file. Most Linux file systems have them."""
    if hasattr(os, "O_TMPFILE"):
        with suppress(OSError):
            return os.fdopen(os.open(directory, os.O_TMPFILE | os.O_RDWR, 0o666), "w+b")
    return None


def _give_name(file: BinaryIO, path: Path) -> None:
    try:
        # Python follows the link in /proc only if it is given a descriptor, which goes unused.
        os.link(f"/proc/self/fd/{file.fileno()}", path, src_dir_fd=file.fileno())
    except OSError:
        file.seek(0)
        with path.open("xb") as copy:
            shutil.copyfileobj(file, copy)
            _sync(copy)
