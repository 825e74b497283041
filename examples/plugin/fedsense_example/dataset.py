"""Made-up windows of three channels, in which each class has its own pace."""

import numpy as np

from fedsense import extend as fs

PACES = {"slow": 1, "steady": 3, "quick": 7}


class WaveOptions(fs.Options):
    wave_count: int = fs.option(300, "Training windows", ge=10, le=100_000)
    wave_noise: float = fs.option(0.3, "The noise's standard deviation", ge=0)


class Waves(fs.Dataset):
    Options = WaveOptions
    options: WaveOptions

    def load(self, device: str | None) -> fs.Arrays:
        # A real device would read self.settings.data_dir. Here its name seeds its own waves.
        rng = np.random.default_rng(list((device or "all").encode()))
        arrays = {"class_names": np.array(list(PACES))}
        for side, count in (("train", self.options.wave_count), ("test", 90)):
            labels = np.arange(count) % len(PACES)
            paces = np.array(list(PACES.values()))[labels, None, None]
            waves = np.sin(2 * np.pi * (paces * np.arange(64) / 64 + rng.random((count, 3, 1))))
            arrays[f"x_{side}"] = waves + rng.normal(0, self.options.wave_noise, waves.shape)
            arrays[f"y_{side}"] = labels
        return arrays
