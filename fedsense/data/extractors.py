"""The function from raw samples to the features that a stored model names."""

from collections.abc import Callable

from common.agreement import Layout
from common.arrays import Array
from common.errors import FedsenseError, require_extra
from common.models import signal_features
from common.settings import Settings

Extractor = Callable[[Array], Array]


def extractor_for(layout: Layout, settings: Settings) -> Extractor:
    """Return the function from raw samples to the features that `layout` names."""
    if layout.extractor is None:
        return lambda samples: samples
    if layout.extractor == signal_features.NAME:
        return signal_features.signal_features
    if layout.kind == "images":
        require_extra("torch", "Clustering images", "torch", "torchvision")
        from fedsense.data.image_encoders import ImageEncoder

        return ImageEncoder(settings)
    raise FedsenseError(f"This fedsense does not know the features '{layout.extractor}'. Upgrade it.")
