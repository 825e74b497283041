"""UCI HAR (Anguita, Ghio, Oneto, Parra and Reyes-Ortiz, ESANN 2013), with its official split."""

from importlib.resources.abc import Traversable

import numpy as np

from common.agreement import Layout
from common.arrays import Array
from common.errors import FedsenseError
from common.settings import Settings
from common.store.cache import Cache, Entry
from fedsense.data.benchmark import Benchmark, Side
from fedsense.recordings.layout.listing import existing
from fedsense.research.datasets import archive
from fedsense.research.datasets.download import Download

DOWNLOAD = Download(
    url="https://archive.ics.uci.edu/static/public/240/human+activity+recognition+using+smartphones.zip",
    file_name="uci-har.zip",
    sha256="c00b803081a5c797cd5e4b83700a9810b38d53d9d84e01917e090e1fdbc81031",
)
CHANNELS = tuple(f"{sensor}_{axis}" for sensor in ("body_acc", "body_gyro", "total_acc") for axis in "xyz")
CLASS_FILE = "activity_labels.txt"
SIDES = ("train", "test")
SAMPLE_RATE = 50.0


def load(settings: Settings, *, for_features: bool) -> Benchmark:
    """Return the 9 x 128 windows or, for a method that takes features, the publisher's 561."""
    cache = Cache(settings.cache_dir)
    source = existing(settings.data_dir or DOWNLOAD.fetch(cache.root), "uci-har")
    as_vectors = for_features and settings.features == "provided"
    names = [CLASS_FILE, *(name for side in SIDES for name in _file_names(side, as_vectors))]
    with archive.opened(source, CLASS_FILE, "UCI HAR") as root:
        key = (cache.content_digest(archive.source_files(source, root, names)), as_vectors)
        arrays, document = cache.fetch("uci-har", key, lambda: _parse(root, as_vectors))
    train, test = (
        Side(arrays[f"x_{side}"], arrays[f"y_{side}"], arrays[f"subject_{side}"]) for side in SIDES
    )
    layout = Layout(
        shape=train.x.shape[1:],
        classes=document["classes"],
        channels=() if as_vectors else CHANNELS,
        sample_rate=None if as_vectors else SAMPLE_RATE,
        shares_unit=as_vectors,  # the publisher scaled each to the range -1 to 1
    )
    return Benchmark(layout, train, test)


def _file_names(side: str, as_vectors: bool) -> list[str]:
    """Return the labels' file, the subjects', and then those of the samples."""
    samples = ["X"] if as_vectors else [f"Inertial Signals/{channel}" for channel in CHANNELS]
    return [f"{side}/{stem}_{side}.txt" for stem in ("y", "subject", *samples)]


def _parse(root: Traversable, as_vectors: bool) -> Entry:
    classes = [name.lower() for name in _table(root, CLASS_FILE, str)[:, -1]]
    arrays = {}
    for side in SIDES:
        names = _file_names(side, as_vectors)
        labels, subjects, *samples = tables = [_table(root, name, np.float32) for name in names]
        for name, table in zip(names, tables, strict=True):
            if len(table) != len(labels):
                raise FedsenseError(f"{name} has {len(table)} rows, but {names[0]} has {len(labels)}.")
            if not np.isfinite(table).all():
                raise FedsenseError(f"{name} holds NaN or infinity.")
        if labels.min() < 1 or labels.max() > len(classes):
            raise FedsenseError(f"{names[0]} has labels outside 1 to {len(classes)}.")
        arrays[f"x_{side}"] = samples[0] if as_vectors else np.stack(samples, axis=1)
        arrays[f"y_{side}"] = labels[:, 0].astype(np.int64) - 1
        arrays[f"subject_{side}"] = subjects[:, 0].astype(np.int64)
    return arrays, {"classes": classes}


def _table(root: Traversable, name: str, dtype: type) -> Array:
    if not (root / name).is_file():
        raise FedsenseError(f"UCI HAR is incomplete: {root / name} is missing.")
    try:
        with (root / name).open("r", encoding="utf-8-sig") as file:
            table: Array = np.loadtxt(file, dtype=dtype, ndmin=2)
    except ValueError as error:
        raise FedsenseError(f"{root / name} is not the publisher's table: {error}") from None
    if not table.size:
        raise FedsenseError(f"{root / name} is empty.")
    return table
