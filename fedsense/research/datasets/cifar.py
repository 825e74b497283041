"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), which torchvision downloads and checks."""

import numpy as np

from common.agreement import Layout
from common.errors import FedsenseError, require_extra
from common.settings import Settings
from common.store.cache import Cache
from fedsense.data.benchmark import Benchmark, Side
from fedsense.recordings.layout.listing import existing


def load(settings: Settings, *, for_features: bool) -> Benchmark:
    """Return the images, from `data-dir` if it is given and else from the download."""
    require_extra("torch", f"dataset={settings.dataset}", "torch", "torchvision")
    from filelock import FileLock
    from torchvision import datasets

    reader = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}[settings.dataset]
    downloads = Cache(settings.cache_dir).root / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    root = existing(settings.data_dir, settings.dataset) if settings.data_dir else downloads
    if root.name == reader.base_folder:
        root = root.parent
    try:
        with FileLock(downloads / f"{settings.dataset}.lock"):
            sides = [reader(root, train=side, download=not settings.data_dir) for side in (True, False)]
    except (RuntimeError, OSError) as error:
        raise FedsenseError(
            f"Cannot load {settings.dataset} from {root}: {str(error).split('. ')[0]}. Unpack {reader.url}, "
            f"and set data-dir to its folder {reader.base_folder}."
        ) from None
    train, test = (Side(side.data, np.array(side.targets, dtype=np.int64)) for side in sides)
    return Benchmark(Layout(shape=train.x.shape[1:], classes=sides[0].classes), train, test)
