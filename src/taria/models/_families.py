"""Ready-made codecs. The first three have the layers of their papers, as CompressAI builds them.

Each takes the `channels` and the `rank` of the data, the `width` of its transforms, and the
channels of its `latents`. `as_published` leaves out what only speeds up training: the centring,
the gain, and scales as logarithms. It also codes with cautious tables, as CompressAI does.
With `lambdas`, the coder is wrapped in a `VariableRate` that is trained for those.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from flax import nnx

from taria import nn, quant
from taria.models._codebook import Codebook
from taria.models._codec import Codec
from taria.models._coder import Factorized, LatentCoder
from taria.models._context import SpaceChannelContext
from taria.models._hyperprior import Hyperprior
from taria.models._variable_rate import VariableRate


def factorized(
    *,
    channels: int = 3,
    rank: int = 2,
    width: int = 128,
    latents: int = 192,
    as_published: bool = False,
    rngs: nnx.Rngs,
) -> Codec:
    """A learned distribution for each channel of the latents (Ballé et al., 2018)."""
    coder = _factorized(latents, as_published, rngs)
    return _with_gdn_transforms(coder, [channels, *[width] * 3, latents], rank, as_published, rngs)


def scale_hyperprior(
    *,
    channels: int = 3,
    rank: int = 2,
    width: int = 128,
    latents: int = 192,
    as_published: bool = False,
    lambdas: Sequence[float] | None = None,
    rngs: nnx.Rngs,
) -> Codec:
    """Side latents give the scale of each latent (Ballé et al., 2018)."""
    hyperprior = _hyperprior([width, width, latents], latents, "relu", rank, as_published, rngs)
    coder = _for_rates(hyperprior, latents, lambdas)
    return _with_gdn_transforms(coder, [channels, *[width] * 3, latents], rank, as_published, rngs)


def mean_scale_hyperprior(
    *,
    channels: int = 3,
    rank: int = 2,
    width: int = 128,
    latents: int = 192,
    as_published: bool = False,
    lambdas: Sequence[float] | None = None,
    rngs: nnx.Rngs,
) -> Codec:
    """Side latents give the scale and the mean of each latent (Minnen et al., 2018)."""
    widths = [latents, latents * 3 // 2, 2 * latents]
    hyperprior = _hyperprior(widths, latents, "leaky_relu", rank, as_published, rngs, side=width)
    coder = _for_rates(hyperprior, latents, lambdas)
    return _with_gdn_transforms(coder, [channels, *[width] * 3, latents], rank, as_published, rngs)


def elic(
    *,
    channels: int = 3,
    rank: int = 2,
    width: int = 128,
    latents: int = 192,
    groups: Sequence[int] | None = None,
    lambdas: Sequence[float] | None = None,
    rngs: nnx.Rngs,
) -> Codec:
    """ELIC's context model (He et al., 2022), between the transforms of `mean_scale_hyperprior`."""
    widths = [width, latents, latents * 3 // 2, 2 * latents]
    transforms = _side_transforms(widths, latents, "leaky_relu", rank, rngs)
    side = Factorized(width, rngs=rngs)
    context = SpaceChannelContext(*transforms, side, groups=groups, width=width, rngs=rngs)
    coder = _for_rates(context, latents, lambdas)
    return _with_gdn_transforms(coder, [channels, *[width] * 3, latents], rank, False, rngs)


def vq_autoencoder(
    quantizer: quant.Quantizer,
    *,
    channels: int = 3,
    rank: int = 2,
    width: int = 64,
    stages: int = 3,
    packed: bool = False,
    rngs: nnx.Rngs,
) -> Codec:
    """Residual transforms that halve each size `stages` times, around any quantizer."""
    widths = [channels, *[width] * stages, quantizer.depth]
    strides, blocks = [*[2] * stages, 1], [partial(nn.ResidualBlock, rank=rank, rngs=rngs)]
    shared: Any = {"rank": rank, "activation": "relu", "blocks": blocks, "rngs": rngs}
    analysis = nn.Analysis(widths, strides=strides, **shared)
    synthesis = nn.Synthesis(widths[::-1], strides=strides[::-1], sub_pixel=True, **shared)
    return Codec(analysis, synthesis, Codebook(quantizer, packed=packed), gain=1.0)


def _factorized(channels: int, as_published: bool, rngs: nnx.Rngs) -> Factorized:
    return Factorized(channels, filters=(3,) * (4 if as_published else 3), rngs=rngs)


def _hyperprior(
    widths: list[int],
    latents: int,
    activation: str,
    rank: int,
    as_published: bool,
    rngs: nnx.Rngs,
    side: int | None = None,
) -> Hyperprior:
    """`widths` are those after each layer of its synthesis."""
    side = side or widths[0]
    return Hyperprior(
        *_side_transforms([side, *widths], latents, activation, rank, rngs),
        _factorized(side, as_published, rngs),
        log_scales=not as_published,
        cautious=as_published,
    )


def _side_transforms(
    widths: list[int], latents: int, activation: str, rank: int, rngs: nnx.Rngs
) -> tuple[nn.Analysis, nn.Synthesis]:
    """`widths` are those of the synthesis."""
    shared: Any = {"rank": rank, "activation": activation, "rngs": rngs}
    analysis = nn.Analysis([latents, *[widths[0]] * 3], strides=(1, 2, 2), **shared)
    return analysis, nn.Synthesis(widths, strides=(2, 2, 1), **shared)


def _for_rates(coder: LatentCoder, latents: int, lambdas: Sequence[float] | None) -> LatentCoder:
    return coder if lambdas is None else VariableRate(coder, latents, lambdas=lambdas)


def _with_gdn_transforms(
    coder: LatentCoder, widths: list[int], rank: int, as_published: bool, rngs: nnx.Rngs
) -> Codec:
    analysis = nn.Analysis(widths, rank=rank, rngs=rngs)
    synthesis = nn.Synthesis(widths[::-1], rank=rank, rngs=rngs)
    return Codec(analysis, synthesis, coder, **{"centre": 0.0, "gain": 1.0} if as_published else {})
