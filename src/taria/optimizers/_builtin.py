"""The optimizers that ship with Taria."""

from functools import partial

from taria.dsl import nearest_codeword
from taria.dsl._conv import tiled_conv
from taria.dsl._lang import KernelChoice
from taria.kernels import _codewords, _conv
from taria.optimizers._conv import tile_convolutions
from taria.optimizers._optimizer import Optimizer
from taria.optimizers._registry import Registry
from taria.targets import Target, VectorUnit


def _codeword_search(lanes: int) -> KernelChoice:
    return KernelChoice(_codewords.nearest_codeword, {"lanes": lanes}, _codewords.accepts)


def _cpu_kernels(target: Target) -> Optimizer:
    unit = target.hardware
    assert isinstance(unit, VectorUnit)
    return Optimizer(
        name="cpu-kernels",
        late_dag=[partial(tile_convolutions, unit=unit)],
        kernels={
            tiled_conv: KernelChoice(_conv.tiled_conv),
            nearest_codeword: _codeword_search(lanes=unit.width // 4),
        },
        speed_only=True,
    )


def register_builtin_optimizers(registry: Registry) -> None:
    registry.register("cpu", _cpu_kernels)
    registry.register(
        ["cuda", "rocm", "vulkan", "metal"],
        Optimizer(
            name="gpu-kernels", kernels={nearest_codeword: _codeword_search(1)}, speed_only=True
        ),
    )
