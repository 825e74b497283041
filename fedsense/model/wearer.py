"""`fedsense adapt`: a wearer's recordings as windows, and what adapting to them gains."""

from collections import Counter

import numpy as np

from common import wear
from common.arrays import Array
from common.device_data import UNLABELLED
from common.errors import FedsenseError
from common.names import label_key, listing
from common.store.model_file import StoredModel
from fedsense.model.adapting import NEVER_WORN, adapted
from fedsense.model.labelled import LabelledFolder
from fedsense.model.model import Model
from fedsense.model.predicting import too_short, warn
from fedsense.model.reading import stream_windows
from fedsense.model.unit_watch import UnitWatch, model_units
from fedsense.recordings.holdout import last_of_each_class

MOST_KEPT = 12_000  # windows of a label
CHECKED_SHARE = 0.34
LEAST_CHECKED = 2


class _Thinned:
    """Keeps windows evenly spread over a time of any length, by halving each label's whenever it has too
    many.
    """

    def __init__(self) -> None:
        self.kept: dict[int, list[tuple[int, Array]]] = {}
        self._seen, self._steps, self.count = Counter[int](), dict[int, int](), 0

    def add(self, windows: Array, labels: Array) -> None:
        for window, label in zip(windows, labels.tolist(), strict=True):
            if not self._seen[label] % self._steps.setdefault(label, 1):
                self.kept.setdefault(label, []).append((self.count, window.copy()))
                if len(self.kept[label]) > MOST_KEPT:
                    self.kept[label], self._steps[label] = self.kept[label][::2], 2 * self._steps[label]
            self._seen[label], self.count = self._seen[label] + 1, self.count + 1


def read_windows(stored: StoredModel, folder: LabelledFolder) -> tuple[Array, Array]:
    """Return raw windows of the worn time in order, and their labels.

    One across a change of label has none.
    """
    if len(folder.devices) > 1:
        warn(f"Adapting is for one wearer, and takes all of these as one: {listing(folder.devices)}.")
    settings, thinned, worn, short = folder.settings, _Thinned(), [], ["There are no recordings."]
    hop = settings.hop / (settings.sample_rate or np.inf) or 1
    for recording in folder:
        opened, flags = recording.opened, []
        units, stillness = (
            UnitWatch(stored, opened.name, warn),
            wear.Stillness(stored.federation.layout.channels, model_units(stored), hop),
        )
        for batch in stream_windows(opened, settings):
            units.look_at(block := batch[:])
            flags.append(stillness.of(block))
            times, step = batch.times.starts, 1e6 / opened.signal.rate
            firsts, ends, labels = np.array(recording.stretches[int(batch.times.segments[0])]).T
            at = np.searchsorted(firsts, times + step / 2, side="right") - 1
            is_within = times + (settings.window - 0.5) * step <= ends[at]
            thinned.add(block, np.where(is_within, labels[at], UNLABELLED).astype(np.int64))
        short += [] if flags else [too_short(opened, settings)]
        worn += [wear.is_worn(np.concatenate(flags), hop)] if flags else []
    if not worn:
        raise FedsenseError(short[-1])
    is_worn, names = np.concatenate(worn), [*folder.book.names, None]
    kept = sorted(
        (at, label, window) for label, own in thinned.kept.items() for at, window in own if is_worn[at]
    )
    if not kept:
        raise FedsenseError(NEVER_WORN)
    return np.array([window for *_, window in kept]), np.array([names[label] for _, label, _ in kept], object)


def gain(stored: StoredModel, windows: Array, labels: Array, overlap: int) -> tuple[float, float, int] | None:
    """Return the accuracy before and after, and on how many windows; or None if too few have labels.

    The last third of each label is scored by a trial that saw neither it nor the `overlap` windows around it.
    """
    words = np.array([label_key(label or "") for label in labels])
    is_checked = last_of_each_class(words, CHECKED_SHARE) & (words != "")
    is_near = np.convolve(is_checked, np.ones(2 * overlap + 1))[overlap : overlap + len(words)] > 0
    if is_checked.sum() < LEAST_CHECKED or not (words[~is_near] != "").any():
        return None
    trial = adapted(stored, windows[~is_near], labels[~is_near])
    before, after = (
        float(np.mean([*map(label_key, Model(each).predict(windows[is_checked]))] == words[is_checked]))
        for each in (stored, trial)
    )
    return before, after, int(is_checked.sum())
