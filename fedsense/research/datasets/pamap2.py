"""PAMAP2 (Reiss and Stricker, ISWC 2012; CC BY 4.0), split in time within each subject."""

import re
from importlib.resources.abc import Traversable

import numpy as np

from common.agreement import Layout
from common.arrays import Array, Arrays
from common.device_data import Times
from common.errors import FedsenseError
from common.settings import Settings
from common.store.cache import Cache, Entry
from fedsense.data.benchmark import Benchmark, Side
from fedsense.data.holdout import hold_out_in_time
from fedsense.recordings.layout.listing import existing
from fedsense.recordings.windows import Stretches, Windows
from fedsense.research.datasets import archive
from fedsense.research.datasets.download import Download

DOWNLOAD = Download(
    url="https://archive.ics.uci.edu/static/public/231/pamap2+physical+activity+monitoring.zip",
    file_name="pamap2.zip",
    sha256="76b3580bd5a804121f507717cb498c66a312ef5c774f4a78ac470e6558add352",
)
ACTIVITIES = {
    1: "lying", 2: "sitting", 3: "standing", 4: "walking", 5: "running", 6: "cycling", 7: "nordic walking",
    12: "stairs up", 13: "stairs down", 16: "vacuuming", 17: "ironing", 24: "rope jumping",
}  # fmt: skip
COLUMN_COUNT = 54
# The 6 g accelerometer saturates, the orientation is invalid, and the heart rate is mostly missing.
UNITS = {"hand": 3, "chest": 20, "ankle": 37}
SENSORS = {"acc": 1, "gyro": 7, "mag": 10}
COLUMNS = {
    f"{unit}_{sensor}_{axis}": first + offset + number
    for unit, first in UNITS.items()
    for sensor, offset in SENSORS.items()
    for number, axis in enumerate("xyz")
}
SAMPLE_RATE = 100.0
FOLDER = "Protocol"


def load(settings: Settings, *, for_features: bool) -> Benchmark:
    """Return windows of 27 channels. The end of each subject's time in each activity is the test side."""
    cache = Cache(settings.cache_dir)
    source = existing(settings.data_dir or DOWNLOAD.fetch(cache.root), "pamap2")
    with archive.opened(source.parent if source.name == FOLDER else source, FOLDER, "PAMAP2") as root:
        files = sorted(
            file.name for file in (root / FOLDER).iterdir() if re.fullmatch(r"subject\d+\.dat", file.name)
        )
        if not files:
            raise FedsenseError(f"{root / FOLDER} holds no file such as subject101.dat.")
        content = cache.content_digest(
            archive.source_files(source, root, [f"{FOLDER}/{name}" for name in files])
        )
        key = (content, settings.window, settings.hop, settings.max_gap, settings.holdout_fraction)
        arrays = cache.fetch(
            "pamap2", key, lambda: _parse([root / FOLDER / name for name in files], settings)
        )[0]
    whole = Side(
        arrays["x"],
        arrays["y"],
        arrays["subject"],
        Times(arrays["start"], arrays["subject"], arrays["segment"]),
    )
    layout = Layout(
        shape=whole.x.shape[1:],
        channels=tuple(COLUMNS),
        classes=tuple(ACTIVITIES.values()),
        sample_rate=SAMPLE_RATE,
    )
    return Benchmark(layout, whole.take(~arrays["held"]), whole.take(arrays["held"]))


def _parse(files: list[Traversable], settings: Settings) -> Entry:
    parts: list[Arrays] = []
    for file in files:
        signal, labels, stretches = _read_subject(file, settings.max_gap)
        windows = Windows.cut(signal, stretches, settings.window, settings.hop, SAMPLE_RATE)
        windows = windows.take(labels[windows.first_rows] >= 0)
        rows = windows.first_rows
        train, held = hold_out_in_time(rows, labels[rows], settings.window, settings.holdout_fraction)
        windows, held = windows.take(train | held), held[train | held]
        subject = np.full(len(windows), int(re.sub(r"\D", "", file.name)))
        found = {"x": windows[:], "y": labels[windows.first_rows], "subject": subject, "held": held}
        parts.append(found | {"start": windows.times.starts, "segment": windows.times.segments})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, {}


def _read_subject(file: Traversable, max_gap: float) -> tuple[Array, Array, Stretches]:
    """Return the signal with dropped samples filled in, each row's class or -1, and its stretches."""
    try:
        with file.open("r", encoding="utf-8-sig") as text:
            table = np.loadtxt(text, ndmin=2)
    except ValueError as error:
        raise FedsenseError(f"{file} is not the publisher's table: {error}") from None
    if table.shape[1] != COLUMN_COUNT:
        raise FedsenseError(f"{file} has {table.shape[1]} columns, not {COLUMN_COUNT}.")
    times, signal = table[:, 0], table[:, list(COLUMNS.values())]
    labels = np.full(len(table), -1)
    for number, activity in enumerate(ACTIVITIES):
        labels[table[:, 1] == activity] = number
    for channel in signal.T:
        known = np.isfinite(channel)
        edges = np.concatenate([[-np.inf], times[known], [np.inf]])
        after = np.searchsorted(edges, times[~known])
        labels[np.flatnonzero(~known)[edges[after] - edges[after - 1] > max_gap]] = -1
        channel[~known] = np.interp(times[~known], times[known], channel[known]) if known.any() else 0
    follows_gap = np.diff(times, prepend=times[0]) > max_gap
    firsts = np.flatnonzero((np.diff(labels, prepend=-2) != 0) | follows_gap)
    starts = np.rint(1e6 * (times[firsts] - times[0]))
    return signal, labels, Stretches(firsts, Times(starts, 0 * firsts, follows_gap.cumsum()[firsts]))
