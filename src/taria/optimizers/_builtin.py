"""The optimizers that ship with Taria."""

from functools import partial

from taria.dsl import nearest_codeword
from taria.dsl._conv import tiled_conv
from taria.dsl._lang import KernelChoice
from taria.kernels import _codewords, _conv
from taria.optimizers._codewords import search_in_f32
from taria.optimizers._conv import tile_convolutions
from taria.optimizers._legalize import _contractions, _fft, _indexing, _integers, _math
from taria.optimizers._legalize._refusals import refuse_missing_types
from taria.optimizers._optimizer import Optimizer
from taria.optimizers._precision._widen import accumulate_in_f32, widen_norms
from taria.optimizers._registry import Registry
from taria.targets import Target, VectorUnit

# These say what a model means, so they run for every target and for none.
PORTABLE_PASSES = (_contractions.crop_before_convolving, widen_norms, accumulate_in_f32)

_IREE = ("cpu", "cuda", "rocm", "vulkan", "metal")
_GPUS = ("cuda", "rocm", "vulkan", "metal")
_SPIRV = ("vulkan", "metal")

# In order: a pass may make ops that a later one must mend.
LEGALIZATIONS = (
    (_fft.fft_as_matmul, _IREE),
    (_indexing.flatten_scatters, _IREE),
    (_indexing.clamp_gathers, _IREE),
    (_indexing.clamp_dynamic_slices, _IREE),
    (_contractions.split_grouped_convolutions, _SPIRV),
    (_contractions.widen_integer_operands, _IREE),
    (_contractions.widen_bf16_operands, _SPIRV),
    (_contractions.fence_casts_into_contractions, _IREE),
    (_math.cube_root_as_power, _IREE),
    (_math.guard_powers, _IREE),
    (_math.guard_atan2, _IREE),
    (_math.reflect_digamma, _IREE),
    (_math.reduce_angles, _IREE),
    (_math.exact_float_remainder, _GPUS),
    (_math.saturate_tanh, _SPIRV),
    (_math.inverse_hyperbolics_by_log1p, _SPIRV),
    (_math.expand_log1p, _SPIRV),
    (_integers.saturate_float_to_int, _IREE),
    (_integers.int_to_bf16_through_f32, _SPIRV),
    (_integers.signed_remainder_by_division, _SPIRV),
    (_integers.count_zeros_in_32_bits, _SPIRV),
)


def _legalizer(target: Target) -> Optimizer:
    refuse = partial(refuse_missing_types, target=target.name, lacks=target.lacks)
    rewrites = [transform for transform, families in LEGALIZATIONS if target.family in families]
    return Optimizer(name="legalize", late_dag=[refuse, *rewrites])


def _kernels(target: Target) -> Optimizer:
    unit = target.hardware if isinstance(target.hardware, VectorUnit) else None
    lanes = {"lanes": unit.width // 4 if unit else 1}
    search = KernelChoice(_codewords.nearest_codeword, lanes, _codewords.accepts)
    return Optimizer(
        name="kernels",
        dag=[search_in_f32],
        late_dag=[partial(tile_convolutions, unit=unit)] if unit else [],
        kernels={nearest_codeword: search}
        | ({tiled_conv: KernelChoice(_conv.tiled_conv)} if unit else {}),
        speed_only=True,
    )


def register_builtin_optimizers(registry: Registry) -> None:
    registry.register(_IREE, _kernels)
    registry.register(_IREE, _legalizer)
