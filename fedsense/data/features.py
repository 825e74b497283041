"""What a method sees of the samples: windows turned upright, and feature vectors to cluster."""

from dataclasses import dataclass, replace

import numpy as np

from common.arrays import Array, digest
from common.device_data import DeviceData, Samples, Split, in_blocks
from common.errors import FedsenseError
from common.models import signal_features
from common.models.triads import find_triads
from common.settings import Settings
from fedsense.data.orientation import upright


@dataclass(frozen=True)
class WindowFeatures:
    """The features of windows, computed when indexed, so that a warm cache never needs them."""

    windows: Samples

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.windows), signal_features.feature_count(*self.windows.shape[1:])

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: Array | slice) -> Array:
        return np.concatenate([signal_features.signal_features(w) for w in in_blocks(self.windows, index)])


def with_window_features(data: DeviceData) -> DeviceData:
    """Return the device's data with features in place of windows. Other samples stay as they are."""
    if data.layout.kind != "windows":
        return data
    train, test = (replace(split, x=WindowFeatures(split.x)) for split in (data.train, data.test))
    layout = data.layout.model_copy(
        update={"extractor": signal_features.NAME, "feature_count": train.x.shape[1]}
    )
    return replace(data, layout=layout, train=train, test=test)


@dataclass(frozen=True)
class UprightWindows:
    """Windows that are turned upright when indexed."""

    windows: Samples
    triads: Array
    channels: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.windows.shape

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: Array | slice) -> Array:
        return upright(self.windows[index], self.triads, self.channels)


def with_upright_windows(data: DeviceData, settings: Settings) -> DeviceData:
    """Return the device's data as `orientation=any` sees it."""
    if data.layout.kind != "windows":
        raise FedsenseError(f"orientation=any is for sensor windows, and these are {data.layout.kind}.")
    channels = data.layout.channels
    triads = find_triads(channels, settings)
    train, test = (replace(s, x=UprightWindows(s.x, triads, channels)) for s in (data.train, data.test))
    return replace(data, train=train, test=test, split_digest=digest(data.split_digest, triads))


def windows_of(split: Split) -> Samples:
    """Return a split's samples as they were before any window features."""
    return split.x.windows if isinstance(split.x, WindowFeatures) else split.x
