"""KERNEL.toml: the schedules that `taria tune` found, by target, architecture and kernel."""

import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from taria._files import read_bytes, write_atomically
from taria.errors import TargetError

FILE_NAME = "KERNEL.toml"
FORMAT_VERSION = 1
NOTES = ("computes", "speedup", "estimated")  # For people. The compiler ignores them.
Settings = dict[str, Any]
Tables = dict[tuple[str, str, str], Settings]


@dataclass(frozen=True)
class Tuning:
    """One architecture's part of a file. A kernel is known by a hash of what it computes."""

    kernels: dict[str, Settings] = field(hash=False)
    file: str = FILE_NAME

    @classmethod
    def of(cls, tables: Tables, target: str, arch: str, file: str) -> "Tuning":
        own = {key: each for (*place, key), each in tables.items() if place == [target, arch]}
        return cls({key: _plain(each) for key, each in own.items()}, file)


def _plain(settings: Settings) -> Settings:
    return {
        k: tuple(v) if isinstance(v, list) else v for k, v in settings.items() if k not in NOTES
    }


def read_tables(path: Path) -> Tables:
    try:
        document = tomllib.loads(read_bytes(path).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TargetError(f"{path} is not UTF-8 TOML: {error}") from None
    version = document.pop("format", None)
    if type(version) is int and version > FORMAT_VERSION:
        raise TargetError(
            f"{path} has format {version}; this Taria reads up to {FORMAT_VERSION}",
            hint="upgrade Taria",
        )
    tables: Any = {(): document}
    for _ in range(3):
        tables = {
            (*place, name): each for place, table in tables.items() for name, each in table.items()
        }
        if version != FORMAT_VERSION or not all(isinstance(each, dict) for each in tables.values()):
            raise TargetError(
                f"{path} is not a file of tuned kernels",
                hint=f"one has format = {FORMAT_VERSION}, then tables named [TARGET.ARCH.KERNEL]",
            )
    return tables


def write_tables(path: Path, tables: Tables) -> None:
    lines = ["# Written by `taria tune`, and read by `taria export`.", f"format = {FORMAT_VERSION}"]
    for place, settings in sorted(tables.items()):
        lines += ["", f"[{'.'.join(map(_key, place))}]"]
        lines += [f"{_key(name)} = {_value(value)}" for name, value in settings.items()]
    write_atomically({path: "\n".join([*lines, ""]).encode()})


def _key(name: str) -> str:
    is_bare = name.isascii() and name.replace("-", "").replace("_", "").isalnum()
    return name if is_bare else _value(name)


def _value(value: Any) -> str:
    """Strings, numbers, booleans and lists of them are the same in JSON."""
    return json.dumps(value, ensure_ascii=False, default=str)
