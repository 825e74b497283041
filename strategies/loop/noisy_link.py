"""A simulated bad uplink. It damages the model arrays of an upload, never counts, alike for every method."""

from dataclasses import replace

import numpy as np

from common.arrays import Array
from common.payloads import Upload
from common.settings import Settings
from common.specs import Spec

PACKET_VALUES = 256  # 1,024 bytes of float32


def damaged(array: Array, noise: float, packet_loss: float, rng: np.random.Generator) -> Array:
    """Add Gaussian noise of `noise` times the array's RMS, then zero each packet with chance
    `packet_loss`.
    """
    values = array.astype(np.float32).reshape(-1)
    if noise:
        rms = float(np.sqrt(np.square(values, dtype=np.float64).mean()))
        values += noise * rms * rng.standard_normal(values.size, dtype=np.float32)
    is_lost = rng.random(-(-values.size // PACKET_VALUES)) < packet_loss
    values[is_lost.repeat(PACKET_VALUES)[: values.size]] = 0
    return values.reshape(array.shape)


def over_noisy_link(upload: Upload, spec: Spec, settings: Settings, rng: np.random.Generator) -> Upload:
    """Return the upload as the server would receive it."""
    arrays = {
        name: damaged(array, settings.link_noise, settings.packet_loss, rng) if spec[name].is_model else array
        for name, array in upload.arrays.items()
    }
    return replace(upload, arrays=arrays)
