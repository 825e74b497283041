"""`fedsense adapt`: a wearer's recordings as windows, and what adapting to them gains."""

import numpy as np

from common.arrays import Array
from common.device_data import UNLABELLED
from common.errors import FedsenseError
from common.names import label_key, listing
from common.store.model_file import StoredModel
from fedsense.data.holdout import last_of_each_class
from fedsense.model.adapting import NEVER_WORN, adapted, evenly
from fedsense.model.answering import in_batches
from fedsense.model.model import Model
from fedsense.model.unit_watch import UnitWatch
from fedsense.recordings.notes import warn
from fedsense.recordings.study import Study

MOST_KEPT = 12_000  # windows of a label
CHECKED_SHARE = 0.34
LEAST_CHECKED = 2


def read_windows(stored: StoredModel, study: Study) -> tuple[Array, Array]:
    """Return raw windows from all over the worn time, in order, and their labels."""
    if len(study.people) > 1:
        warn(f"Adapting is for one wearer, and takes all of these as one: {listing(study.people)}.")
    parts = []
    names = []
    for _, signal in study.signals(needs_labels=True):
        index = signal.index
        windows = signal.windows(study.settings.window, study.settings.hop, by_label=True)
        labels = index.labels[index.stretch_of(windows.first_rows)]
        most = MOST_KEPT // len(study.people)
        members = (np.flatnonzero(labels == label) for label in range(UNLABELLED, len(index.classes)))
        kept = np.sort(np.concatenate([evenly(own, most) for own in members]))
        chosen = windows.take(kept)
        parts += [
            batch for batch, _ in UnitWatch(stored, signal.name).watching(in_batches(chosen, chosen.times))
        ]
        names.append(np.array([*index.classes, None], object)[labels[kept]])
    if not parts:
        raise FedsenseError(NEVER_WORN)
    return np.concatenate(parts), np.concatenate(names)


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
