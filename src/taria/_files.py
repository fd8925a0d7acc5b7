"""Reading and writing files, with errors that name them and no half-written result."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from taria.errors import FileError

PathLike = str | os.PathLike[str]


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None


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
            drafts[path] = path.resolve().with_name(f".taria-{secrets.token_hex(8)}.part")
            with drafts[path].open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path.resolve())
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            if os.path.lexists(draft):
                draft.unlink()
