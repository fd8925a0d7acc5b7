"""A compiled module and its functions."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from taria._files import PathLike, read_bytes, write_atomically
from taria._host import ARCH_DRIVERS, fitting_arch, gpus, host_archs
from taria.errors import ArgumentError, DeviceError, ModuleError, _choices_hint
from taria.runtime import _container, _device, _fork
from taria.runtime._container import Parameters
from taria.runtime._function import Function
from taria.runtime._session import Session
from taria.runtime._signature import Signature


def load(
    path: PathLike, device: str | None = None, *, parameters: PathLike | None = None
) -> "Module":
    """Read and check a .vmfb.

    Args:
        path: A file written by `taria export` or `Module.save`.
        device: An IREE device such as "cuda://1" or "local-sync". The default is the first
            device of the module's target. It is opened at the first call.
        parameters: The archive of a module whose weights are apart, if that is not beside it
            under the name that it was exported with.
    """
    module = Module(read_bytes(path), device=device, name=str(path))
    if wanted := module._manifest.parameters:
        archive = parameters or Path(path).parent / Path(wanted.file).name
        module._parameters = read_bytes(archive)
        if Parameters.of(wanted.file, module._parameters) != wanted:
            raise ModuleError(
                f"{archive} is damaged, or holds the parameters of another module than {path}"
            )
    elif parameters:
        raise ArgumentError(f"{path} has its weights within it, so it takes no parameters")
    return module


class Module:
    """Compiled functions and their weights. Index it by name, or call it if it has only one."""

    def __init__(self, data: bytes, *, device: str | None = None, name: str = "the module") -> None:
        self._data = data
        self._manifest = _container.unseal(data, name)
        self._named_device, self._device = device, self._choose_device(device)
        self._elsewhere: dict[str, Module] = {}
        self._parameters: bytes | None = None
        self._session: Session | None = None
        self._lock = _fork.Lock()

    @property
    def target(self) -> str:
        return self._manifest.target

    @property
    def arch(self) -> str:
        return self._manifest.arch

    @property
    def checksum(self) -> str:
        """The SHA-256 that the module carries, in hexadecimal."""
        return _container.checksum(self._data)

    @property
    def signatures(self) -> dict[str, Signature]:
        return {signature.name: signature for signature in self._manifest.functions}

    def save(self, path: PathLike) -> None:
        """Write the .vmfb, and beside it any file of parameters, atomically."""
        files = {Path(path): self._data}
        if self._parameters and (wanted := self._manifest.parameters):
            files[Path(path).parent / Path(wanted.file).name] = self._parameters
        write_atomically(files)

    def __bytes__(self) -> bytes:
        return self._data

    def __iter__(self) -> Iterator[str]:
        return iter(self.signatures)

    def __getitem__(self, name: str) -> Function:
        if name not in self:
            raise ArgumentError(
                f"the module has no function {name!r}", hint=_choices_hint(name, self)
            )
        return Function(self, self.signatures[name])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._only_function()(*args, **kwargs)

    def submit(self, /, *args: Any, **kwargs: Any) -> Any:
        """`Function.submit`, of its only function."""
        return self._only_function().submit(*args, **kwargs)

    def map(self, *streams: Iterable[Any], ahead: int = 2) -> Iterator[Any]:
        """`Function.map`, of its only function."""
        return self._only_function().map(*streams, ahead=ahead)

    def map_axis(self, *args: Any, **options: Any) -> Any:
        """`Function.map_axis`, of its only function."""
        return self._only_function().map_axis(*args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._data, self._parameters, self._named_device)

    def _only_function(self) -> Function:
        first, *others = self._manifest.functions
        if others:
            raise ArgumentError(
                f"the module has several functions: {', '.join(self)}",
                hint=f"pick one by name, as in module[{first.name!r}](...)",
            )
        return Function(self, first)

    def __repr__(self) -> str:
        return f"<taria.Module for {self.target} ({self.arch}): {', '.join(self)}>"

    def _on(self, device: str) -> "Module":
        """A copy with a state of its own."""
        copy = Module(self._data, device=device)
        copy._parameters = self._parameters
        return copy

    def _copies(self, devices: Sequence[str] | None) -> list["Module"]:
        """One on each device. They are kept, so that their weights stay there."""
        if devices is None:
            is_cpu = self._manifest.driver in _device.CPU_DRIVERS
            devices = [self._device] if is_cpu else _device.all_devices(self._manifest.driver)
        if isinstance(devices, str) or not devices:
            raise ArgumentError(f"devices must be a list of at least one, not {devices!r}")
        with self._lock:
            for device in set(devices) - {self._device, *self._elsewhere}:
                self._elsewhere[device] = self._on(device)
        return [self._elsewhere.get(device, self) for device in devices]

    def _choose_device(self, device: str | None) -> str:
        own = self._manifest.driver
        if device is None or device == self.target:
            return _device.default_device(own)
        drivers = _device.CPU_DRIVERS if own in _device.CPU_DRIVERS else (own,)
        if _device.driver_of(device) not in drivers:
            raise DeviceError(
                f"a module for {self.target} cannot run on device {device!r}",
                hint=f"use {' or '.join(drivers)}, or export the model for that device",
            )
        return device

    def _open(self) -> Session:
        """The caller holds the lock."""
        if self._session is None or self._session.is_inherited:
            if self._manifest.parameters and not self._parameters:
                raise ModuleError("the module's weights are apart", hint="use taria.load")
            device = self._open_device()
            try:
                self._session = Session(self._data, self._parameters, device)
            except _device.STATUSES as status:
                self._check_gpu()
                failure = f"{self._device} cannot load the module"
                raise _device.device_error(failure, status) from status
        return self._session

    def _check_gpu(self) -> None:
        """A driver that rejects code for another architecture does not say so."""
        driver, _, place = self._device.partition("://")
        for number, gpu in enumerate(gpus(driver) if driver in ARCH_DRIVERS else ()):
            is_ours = gpu.uri == self._device or (place or "0") == str(number)
            if is_ours and not fitting_arch(gpu, [self.arch]):
                raise DeviceError(
                    f"the module is for {self.arch}, and cannot run on this GPU, {gpu}",
                    hint="export it again, here, with --arch host",
                )

    def _open_device(self) -> _device.Device:
        check_processor(self.target, self.arch)
        return _device.open_device(self._device)


@lru_cache(maxsize=4)
def _unpickled(data: bytes, parameters: bytes | None, device: str | None) -> Module:
    """A worker is sent the module with many tasks, and loads it onto its device once."""
    module = Module(data, device=device)
    module._parameters = parameters
    return module


def check_processor(target: str, arch: str) -> None:
    """IREE does not, and the process would die of an illegal instruction."""
    if target == "cpu" and arch not in (archs := host_archs()):
        raise DeviceError(
            f"the module needs an {arch} processor, and this one is {archs[-1]}",
            hint=f"export it with --arch {archs[-1]}",
        )
