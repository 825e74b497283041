"""A simulated bad uplink. It damages the model arrays of an upload, never counts, alike for every method."""

from dataclasses import replace

import numpy as np

from common.arrays import Array, Arrays
from common.randomness import generator
from common.settings import Settings
from common.steps import Step, Upload, Wrapper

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


class NoisyLink(Wrapper):
    """Damages what a device's model would be, so that sending a weighted change does not soften the test."""

    def __init__(self, inner: Step, settings: Settings, server_round: int) -> None:
        super().__init__(inner)
        self._settings, self._round = settings, server_round

    def receive(self, upload: Upload, sent: Arrays, device: str) -> Upload:
        upload, settings = self.inner.receive(upload, sent, device), self._settings
        arrays, rng = dict(upload.arrays), generator(settings.seed, "link", self._round, device)
        for name, spec in self.up(upload.count).items():
            if spec.is_model:
                weight, origin = spec.weight_in(upload.arrays, upload.count), sent.get(spec.since or "", 0)
                model = origin + arrays[name] / np.where(weight > 0, weight, 1)
                noisy = weight * (damaged(model, settings.link_noise, settings.packet_loss, rng) - origin)
                # A cluster or a class that the device does not report stays unreported.
                noisy *= model.any(axis=-1, keepdims=True)
                arrays[name] = np.rint(noisy).astype(np.int64) if spec.dtype == "int" else noisy
        return replace(upload, arrays=arrays)
