"""What a run is asked to do, and how it is doing."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from taria.errors import ArgumentError


@dataclass(frozen=True, kw_only=True)
class Settings:
    """With the data and the model, these fix the result.

    Attributes:
        distortion_weight: The loss is the bits for each point, plus this times the mean squared
            error on a scale of 0 to 255. CompressAI's lambda is the same.
        batch: Crops in a step, over all devices.
        crop: Their side. The default is 4,096, 128 or 32 in one, two or three dimensions.
        learning_rate: The peak of a schedule that warms up, and then falls as a cosine.
        validation: The share of the files that is held out.
    """

    steps: int = 20_000
    distortion_weight: float = 0.0067
    batch: int = 8
    crop: int | None = None
    learning_rate: float = 1e-3
    validation: float = 0.05
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("steps", "distortion_weight", "batch", "crop", "learning_rate"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ArgumentError(f"{name.replace('_', ' ')} must be positive, not {value}")
        if not 0 <= self.validation < 1:
            raise ArgumentError(f"validation is a share from 0 to below 1, not {self.validation}")
        if not 0 <= self.seed < 1 << 31:
            raise ArgumentError(f"the seed must be from 0 to 2^31 - 1, not {self.seed}")

    def crop_sizes(self, rank: int) -> tuple[int, ...]:
        return (self.crop or {1: 4096, 2: 128}.get(rank, 32),) * rank


class Score(NamedTuple):
    """`bits` are for each point, and `error` is the mean square on a scale of 0 to 1."""

    loss: float
    bits: float
    error: float

    @property
    def psnr(self) -> float:
        return -10 * math.log10(self.error) if self.error > 0 else math.inf

    def __str__(self) -> str:
        return f"loss {self.loss:.4f}, {self.bits:.4f} bits a point, {self.psnr:.2f} dB"
