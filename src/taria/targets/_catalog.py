"""Finding a target by name, alias or path."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from taria._files import PathLike
from taria._host import host_archs
from taria._plugins import load_plugins
from taria.errors import TargetError, _choices_hint
from taria.targets._hardware_file import make_target, read_hardware
from taria.targets._target import Target

_SHIPPED = Path(__file__).parent / "hardware"
_GPUS = ("nvidia", "amd", "vulkan", "apple", "intel", "tpu")


class _Catalog:
    """Targets by name, then by architecture. The first architecture is the default."""

    def __init__(self) -> None:
        self.targets: dict[str, dict[str, Target]] = {}
        self._settings: dict[str, dict[str, Any]] = {}  # What a file that `extends` starts from.

    def add(self, source: Target | PathLike) -> None:
        if isinstance(source, Target):
            self._add_target(source)
            return
        path = _hardware_path(source)
        for arch, settings in read_hardware(path, self.settings_of).items():
            target = make_target(arch, settings, path)
            self._add_target(target)
            self._settings.setdefault(target.name.lower(), settings)

    def _add_target(self, target: Target) -> None:
        archs = self.targets.setdefault(target.name.lower(), {})
        if archs.setdefault(target.arch, target) != target:
            raise TargetError(f"target {target.name!r} already has an architecture {target.arch!r}")

    def canonical(self, name: str) -> str:
        names = {
            alias.lower(): key
            for key, archs in self.targets.items()
            for target in archs.values()
            for alias in target.aliases
        }
        names = {key: key for key in self.targets} | {
            a: k for a, k in names.items() if a not in self.targets
        }
        wanted = str(name).strip().lower()
        if wanted not in names:
            raise TargetError(f"unknown target {name!r}", hint=_choices_hint(wanted, names))
        return names[wanted]

    def settings_of(self, name: str) -> dict[str, Any]:
        if (key := self.canonical(name)) not in self._settings:
            raise TargetError(f"target {name!r} has no HARDWARE.toml to extend")
        return self._settings[key]


@cache
def _catalog() -> _Catalog:
    catalog = _Catalog()
    cpus = ("aarch64", "x86-64") if host_archs() == ["aarch64"] else ("x86-64", "aarch64")
    for directory in (*cpus, *_GPUS):
        catalog.add(_SHIPPED / directory)

    def add_plugin(provided: Any) -> None:
        is_single = isinstance(provided, Target | str | os.PathLike)
        for source in [provided] if is_single else provided:
            catalog.add(source)

    load_plugins("taria.targets", add_plugin, TargetError)
    return catalog


def _hardware_path(source: PathLike) -> Path:
    return Path(source) / "HARDWARE.toml" if Path(source).is_dir() else Path(source)


def register_target(source: Target | PathLike) -> None:
    """Add a target, or more architectures of a known one, from a `Target` or a HARDWARE.toml."""
    _catalog().add(source)


def target_names() -> list[str]:
    """The names that `get_target` knows, without aliases."""
    return list(_catalog().targets)


def arch_names(name: str) -> list[str]:
    return list(_catalog().targets[_catalog().canonical(name)])


def get_target(target: str | PathLike, arch: str | None = None) -> Target:
    """Look up a target.

    Args:
        target: A name or an alias, in any case; "auto" for the best device here; or the path
            of a HARDWARE.toml.
        arch: One of its architectures, in place of the first. For `cpu`, "host" is the fastest
            that runs here.
    """
    if isinstance(target, str) and target.strip().lower() == "auto":
        from taria.targets._detect import best_device  # It loads IREE's runtime.

        name, detected = best_device(arch_names)
        return get_target(name, arch or detected)
    return _choose_arch(_architectures(target), arch)


def _architectures(target: str | PathLike) -> Iterable[Target]:
    catalog, text = _catalog(), str(target)
    if isinstance(target, os.PathLike) or text.lower().endswith(".toml") or os.sep in text:
        path = _hardware_path(target)
        variants = read_hardware(path, catalog.settings_of)
        return [make_target(arch, settings, path) for arch, settings in variants.items()]
    return catalog.targets[catalog.canonical(target)].values()


def _choose_arch(variants: Iterable[Target], arch: str | None) -> Target:
    archs = {variant.arch.lower(): variant for variant in variants}
    default = next(iter(archs.values()))
    if arch is None:
        return default
    wanted = arch.strip().lower()
    if wanted == "host" and default.family == "cpu":
        wanted = host_archs()[-1]
    if wanted not in archs:
        raise TargetError(
            f"target {default.name!r} has no architecture {arch!r}",
            hint=_choices_hint(wanted, archs),
        )
    return archs[wanted]


def in_process_target(target: str | PathLike | Target, arch: str | None) -> Target:
    if isinstance(target, Target):
        if arch not in (None, target.arch):
            raise TargetError(f"this Target is {target.arch!r}, so arch cannot be {arch!r}")
        return target
    is_shipped_cpu = isinstance(target, str) and target.strip().lower() == "cpu"
    return get_target(target, "host" if is_shipped_cpu and arch is None else arch)
