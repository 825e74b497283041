"""`fedsense adapt`: a wearer's recordings as windows, and what adapting to them gains."""

import numpy as np

from common.arrays import Array
from common.device_data import UNLABELLED
from common.errors import FedsenseError
from common.names import label_key, listing
from common.store.model_file import StoredModel
from fedsense.model.adapting import adapted
from fedsense.model.labelled import LabelledFolder
from fedsense.model.model import Model
from fedsense.model.predicting import too_short, warn
from fedsense.model.reading import stream_windows
from fedsense.model.unit_watch import UnitWatch
from fedsense.recordings.holdout import last_of_each_class

MAX_WINDOWS = 100_000
CHECKED_SHARE = 0.34
LEAST_CHECKED = 2


def read_windows(stored: StoredModel, folder: LabelledFolder) -> tuple[Array, Array]:
    """Return the raw windows in time order, and their labels. One that crosses a change of label has none."""
    if len(folder.devices) > 1:
        warn(f"Adapting is for one wearer, and takes all of these as one: {listing(folder.devices)}.")
    settings, windows, numbers, short = folder.settings, [], [], ["There are no recordings."]
    for recording in folder:
        opened, starts = recording.opened, []
        units = UnitWatch(stored, opened.name, warn)
        for batch in stream_windows(opened, settings):
            units.look_at(block := batch[:])
            windows.append(block)
            starts.append((batch.times.starts, int(batch.times.segments[0])))
            if sum(map(len, windows)) > MAX_WINDOWS:
                raise FedsenseError(
                    f"Over {MAX_WINDOWS:,} windows are more than adapting takes. Raise stride."
                )
        short += [] if starts else [too_short(opened, settings)]
        for times, run in starts:
            step, (firsts, ends, labels) = 1e6 / opened.signal.rate, np.array(recording.stretches[run]).T
            at = np.searchsorted(firsts, times + step / 2, side="right") - 1
            is_within = times + (settings.window - 0.5) * step <= ends[at]
            numbers.append(np.where(is_within, labels[at], UNLABELLED).astype(np.int64))
    if not windows:
        raise FedsenseError(short[-1])
    return np.concatenate(windows), np.array([*folder.book.names, None], object)[np.concatenate(numbers)]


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
