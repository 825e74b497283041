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


def flipped(array: Array, chance: float, rng: np.random.Generator) -> Array:
    """Flip each bit as it travels: a float's own, and for whole numbers those that their row's range needs.

    A float that leaves the range of those sent becomes 0, or one flipped exponent would end the run.
    """

    def flips(width: int, kind: np.dtype[np.generic]) -> Array:
        bits = np.zeros(array.size, kind)
        chosen = rng.choice(width * array.size, rng.binomial(width * array.size, chance), replace=False)
        np.bitwise_or.at(bits, chosen // width, (1 << chosen % width).astype(kind))
        return bits.reshape(array.shape)

    if array.dtype.kind == "f":
        kind = np.dtype(f"u{array.itemsize}")
        values = (array.view(kind) ^ flips(8 * array.itemsize, kind)).view(array.dtype)
        return np.where(np.abs(values) <= np.abs(array).max(), values, 0)
    lows = array.min(axis=-1, keepdims=True).astype(np.int64)
    widths = np.frexp(array.max(axis=-1, keepdims=True) - lows)[1].astype(np.int64)
    return np.asarray(lows + ((array - lows) ^ (flips(max(widths.max(), 1), lows.dtype) & (2**widths - 1))))


class NoisyLink(Wrapper):
    """Damages what a device's model would be, so that the test does not depend on how that is weighted."""

    def __init__(self, inner: Step, settings: Settings, server_round: int) -> None:
        super().__init__(inner)
        self._settings, self._round = settings, server_round

    def receive(self, upload: Upload, sent: Arrays, device: str) -> Upload:
        settings, rng = self._settings, generator(self._settings.seed, "link", self._round, device)
        specs = {name: spec for name, spec in self.up(upload.count).items() if spec.is_model}
        if settings.bit_flips:
            wire = {
                n: flipped(upload.arrays[n], settings.bit_flips, rng).clip(s.low, s.high)
                for n, s in specs.items()
            }
            upload = replace(upload, arrays=upload.arrays | wire)
        upload = self.inner.receive(upload, sent, device)
        arrays = dict(upload.arrays)
        for name, spec in specs.items() if settings.link_noise or settings.packet_loss else ():
            weight, origin = spec.weight_in(upload.arrays, upload.count), sent.get(spec.since or "", 0)
            weight = weight[: len(arrays[name])]  # a table may end early
            model = origin + arrays[name] / np.where(weight > 0, weight, 1)
            # A cluster or a class that the device does not report is not on the link.
            if (is_sent := model.any(axis=-1)).any():
                model[is_sent] = damaged(model[is_sent], settings.link_noise, settings.packet_loss, rng)
            noisy = weight * (model - origin)
            arrays[name] = np.rint(noisy).astype(np.int64) if spec.dtype == "int" else noisy
        return replace(upload, arrays=arrays)
