"""Finding a target by name."""

from taria.errors import TargetError, _choices_hint
from taria.targets._builtin import builtin_targets
from taria.targets._host import host_archs
from taria.targets._target import Target

_targets: dict[str, dict[str, Target]] = {}


def register_target(target: Target) -> None:
    """Add a target, or one more architecture of a known one. The first is its default."""
    archs = _targets.setdefault(target.name, {})
    if archs.setdefault(target.arch, target) != target:
        raise TargetError(f"target {target.name!r} already has an architecture {target.arch!r}")


def target_names() -> list[str]:
    """The names that `get_target` knows."""
    return list(_targets)


def arch_names(name: str) -> list[str]:
    return list(_targets[name])


def get_target(name: str, arch: str | None = None) -> Target:
    """Look up a target. For `cpu`, the architecture `host` is the fastest that runs here."""
    if name not in target_names():
        raise TargetError(f"unknown target {name!r}", hint=_choices_hint(name, _targets))
    archs = _targets[name]
    if arch is None:
        return next(iter(archs.values()))
    if (name, arch) == ("cpu", "host"):
        arch = host_archs()[-1]
    if arch not in archs:
        raise TargetError(
            f"target {name!r} has no architecture {arch!r}", hint=_choices_hint(arch, archs)
        )
    return archs[arch]


for _target in builtin_targets():
    register_target(_target)
