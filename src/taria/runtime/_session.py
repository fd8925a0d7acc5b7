"""A module's state on one device, and the two ways to invoke it."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import iree.runtime as rt
from numpy.typing import NDArray

from taria.runtime import _fork
from taria.runtime._array import DeviceArray
from taria.runtime._container import ASYNC_SUFFIX, Parameters
from taria.runtime._device import Device, Result, Staging
from taria.runtime._signature import Signature

Argument = NDArray[Any] | DeviceArray
_MOST_IN_FLIGHT = 4  # Each holds its memory, so a caller that runs ahead is made to wait.


class _Flight(NamedTuple):
    """A submitted call, and what must live until it is done."""

    done: rt.HalFence
    arguments: rt.VmVariantList
    results: rt.VmVariantList
    staged: list[Staging]


class Session(_fork.Owner):
    """Its calls run in order. The caller keeps threads apart, and enters the device's context."""

    def __init__(self, data: bytes, parameters: bytes | None, device: Device) -> None:
        super().__init__()
        self.device = device
        self._flights: deque[_Flight] = deque()
        self._functions: dict[str, rt.VmFunction] = {}
        instance = device.instance
        module = rt.VmModule.copy_buffer(instance, data)
        imports = [rt.create_hal_module(instance, device.hal)]
        if parameters:
            self._index = rt.ParameterIndex()
            self._index.load_from_file_handle(rt.FileHandle.wrap_memory(parameters), "irpa")
            provider = self._index.create_provider(scope=Parameters.SCOPE)
            imports.append(rt.create_io_parameters_module(instance, provider))
        with device.context, device.submitting:
            self._context = rt.VmContext(instance, [*imports, module])
        self._module = module

    def call(self, signature: Signature, arrays: Sequence[Argument]) -> list[Result]:
        """Aligned arrays are read where they lie, and a result may be one of them."""
        if self._flights:
            self.land()
        arguments = rt.VmVariantList(len(arrays))
        for array in arrays:
            if isinstance(array, DeviceArray):
                is_here = array._is_on(self.device)
                view = array.wait()._result.view if is_here else self.device.copy(array.__array__())
            else:
                view = self.device.lend(array)
            arguments.push_ref(view)
        return self._results(signature, self._invoke(signature.name, arguments))

    def submit(self, signature: Signature, arrays: Sequence[Argument]) -> list[DeviceArray]:
        """NumPy arrays are copied first, so their owner may reuse them at once."""
        self.land(keep=_MOST_IN_FLIGHT - 1)
        ready = rt.HalFence(len(arrays) + 1)
        if self._flights:
            ready.extend(self._flights[-1].done)
        arguments = rt.VmVariantList(len(arrays) + 2)
        staged: list[Staging] = []
        for array in arrays:
            if isinstance(array, DeviceArray) and array._is_on(self.device):
                view, arrived = array._result.view, array._done
            else:
                view, arrived = self.device.upload(array.__array__(), staged)
            arguments.push_ref(view)
            ready.extend(arrived)
        done = self.device.fence()
        arguments.push_ref(ready)
        arguments.push_ref(done)
        results = self._invoke(signature.name + ASYNC_SUFFIX, arguments)
        self._flights.append(_Flight(done, arguments, results, staged))
        return [
            DeviceArray(each, done, signature.name) for each in self._results(signature, results)
        ]

    def land(self, keep: int = 0) -> None:
        """Forget the calls that are done, and wait until at most `keep` are not."""
        while self._flights:
            try:
                if not self._flights[0].done.wait(None if len(self._flights) > keep else 0):
                    return
            except RuntimeError:
                pass  # Its own results report that.
            self.device.recycle(self._flights.popleft().staged)

    def __del__(self) -> None:
        with self.device.context:
            for flight in self._flights:  # The device may still be running this module's code.
                try:
                    flight.done.wait()
                except RuntimeError:
                    continue

    def _invoke(self, name: str, arguments: rt.VmVariantList) -> rt.VmVariantList:
        if name not in self._functions:
            self._functions[name] = self._module.lookup_function(name)
        results = rt.VmVariantList(1)
        with self.device.submitting:
            self._context.invoke(self._functions[name], arguments, results)
        return results

    def _results(self, signature: Signature, results: rt.VmVariantList) -> list[Result]:
        return [
            Result(results.get_as_object(n, rt.HalBufferView), output.dtype, self.device)
            for n, output in enumerate(signature.outputs)
        ]
