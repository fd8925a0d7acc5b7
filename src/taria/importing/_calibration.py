"""Stand-ins for a model's data, which a checkpoint does not come with."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIDE = 256


def demanding_images(channels: int) -> NDArray[Any]:
    """Noise from fine to coarse, at full contrast, and cut into sharp regions.

    They drive a network harder than photographs do, so the ranges that they set are not exceeded.
    """
    rng, frequencies = np.random.default_rng(0), np.fft.fftfreq(_SIDE)
    radii = np.hypot(*np.meshgrid(frequencies, frequencies))[..., None] + 1 / _SIDE
    images = []
    for slope, colour in ((0.5, 0.3), (1.0, 0.3), (1.5, 1.0), (2.0, 1.0)):
        noise = rng.normal(size=(_SIDE, _SIDE, 1)) + colour * rng.normal(
            size=(*radii.shape[:2], channels)
        )
        field = np.fft.ifft2(np.fft.fft2(noise, axes=(0, 1)) / radii**slope, axes=(0, 1)).real
        field = (field - field.mean()) / field.std()
        images += [np.clip(0.5 + field / 4, 0, 1), field > 0]
    return np.array(images, np.float32)
