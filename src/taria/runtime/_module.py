"""A compiled module and its functions."""

import atexit
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import iree.runtime as rt
from numpy.typing import NDArray

from taria._files import PathLike, read_bytes, write_atomically
from taria._host import host_archs
from taria.errors import ArgumentError, DeviceError, ModuleError, _choices_hint
from taria.runtime import _container, _device, _nest
from taria.runtime._container import Parameters
from taria.runtime._device import Result
from taria.runtime._signature import Signature, check_call, check_flat_call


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
        self._device = self._choose_device(device)
        self._parameters: bytes | None = None
        self._session: _Session | None = None
        self._lock = threading.Lock()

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

    def __getitem__(self, name: str) -> "Function":
        if name not in self:
            raise ArgumentError(
                f"the module has no function {name!r}", hint=_choices_hint(name, self)
            )
        return Function(self, self.signatures[name])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        first, *others = self._manifest.functions
        if others:
            raise ArgumentError(
                f"the module has several functions: {', '.join(self)}",
                hint=f"pick one by name, as in module[{first.name!r}](...)",
            )
        return Function(self, first)(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<taria.Module for {self.target} ({self.arch}): {', '.join(self)}>"

    def _on(self, device: str) -> "Module":
        """A copy with a state of its own."""
        copy = Module(self._data, device=device)
        copy._parameters = self._parameters
        return copy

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

    def _open(self) -> "_Session":
        with self._lock:
            if self._session is None:
                if self._manifest.parameters and not self._parameters:
                    raise ModuleError("the module's weights are apart", hint="use taria.load")
                device = self._open_device()
                with _device.reporting(f"{self._device} cannot load the module"):
                    self._session = _Session(self._data, self._parameters, device)
                _opened.add(self)
            return self._session

    @contextmanager
    def _invoking(self, signature: Signature, arrays: list[NDArray[Any]]) -> Iterator[list[Result]]:
        session = self._open()
        with self._lock, _device.reporting(f"{signature.name} failed on {self._device}"):
            yield session.invoke(signature, arrays)

    def _open_device(self) -> rt.HalDevice:
        # IREE does not check this, and the process would die of an illegal instruction.
        if self.target == "cpu" and self.arch not in (archs := host_archs()):
            raise DeviceError(
                f"the module needs an {self.arch} processor, and this one is {archs[-1]}",
                hint=f"export it with --arch {archs[-1]}",
            )
        return _device.open_device(self._device)


class Function:
    """One function of a module. It takes and returns NumPy arrays."""

    def __init__(self, module: Module, signature: Signature) -> None:
        self._module = module
        self.signature = signature

    @property
    def dispatches(self) -> list[_container.Dispatch]:
        """Its launches in program order. One in a loop is listed once."""
        return list(self._module._manifest.dispatches[self.signature.name])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays = check_call(self.signature, args, kwargs)
        with self._module._invoking(self.signature, arrays) as results:
            return _nest.unflatten(self.signature.result, (result.read() for result in results))

    def _call_flat(self, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """Call with one array for each of `signature.inputs`, and get one for each output."""
        with self._results(arrays) as results:
            return [result.read() for result in results]

    def _results(self, arrays: Sequence[NDArray[Any]]) -> AbstractContextManager[list[Result]]:
        """`_call_flat`, for a caller that wants only part of what it returns."""
        return self._module._invoking(self.signature, check_flat_call(self.signature, arrays))

    def __repr__(self) -> str:
        return f"<taria.Function {self.signature}>"


class _Session:
    """A module's state on one device."""

    def __init__(self, data: bytes, parameters: bytes | None, device: rt.HalDevice) -> None:
        instance = _vm_instance()
        self._device = device
        self._module = rt.VmModule.copy_buffer(instance, data)
        imports = [rt.create_hal_module(instance, device)]
        if parameters:
            self._index = rt.ParameterIndex()
            self._index.load_from_file_handle(rt.FileHandle.wrap_memory(parameters), "irpa")
            provider = self._index.create_provider(scope=Parameters.SCOPE)
            imports.append(rt.create_io_parameters_module(instance, provider))
        self._context = rt.VmContext(instance, [*imports, self._module])

    def invoke(self, signature: Signature, arrays: list[NDArray[Any]]) -> list[Result]:
        arguments = rt.VmVariantList(len(arrays))
        for array in arrays:
            arguments.push_ref(_device.to_device(self._device, array))
        results = rt.VmVariantList(len(signature.outputs))
        self._context.invoke(self._module.lookup_function(signature.name), arguments, results)
        return [
            Result(self._device, results.get_as_object(i, rt.HalBufferView), output.dtype)
            for i, output in enumerate(signature.outputs)
        ]


_opened: weakref.WeakSet[Module] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """IREE's bindings print pages of warnings if a module outlives the interpreter's own."""
    for module in list(_opened):
        module._session = None
    _vm_instance.cache_clear()
    _device.forget_devices()


@cache
def _vm_instance() -> rt.VmInstance:
    return rt.VmInstance()
