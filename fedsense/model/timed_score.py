"""Scoring by time: for how long a model gave each answer under each label. Runs and `evaluate` both do."""

from dataclasses import dataclass, field, replace

import numpy as np

from common.arrays import Array, Arrays
from common.device_data import Timeline, class_numbers
from common.limits import MAX_MODEL_BYTES
from common.names import label_key
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from fedsense.model.answering import Answerer, in_batches
from fedsense.model.model import Model
from fedsense.model.prediction import UNKNOWN_LABEL

MODEL, SECONDS, SECONDS_OFF = "model-file", "seconds", "seconds-off"
EARLIER, NEWER, COMPARISON = "earlier-model-file", "newer-model-file", "comparison"
MODEL_SPEC = ArraySpec((MAX_MODEL_BYTES,), "int", -128, 127, may_end_early=True)
MOST_SECONDS = 1e9
CONFIDENCE_BINS = 10


@dataclass
class Tally:
    """Labelled seconds: by (label, answer), and by confidence as (all, right, confidence's sum)."""

    seconds: dict[tuple[str, str], float] = field(default_factory=dict)
    by_confidence: Array = field(default_factory=lambda: np.zeros((CONFIDENCE_BINS, 3)))
    windows: int = 0


def tally_of(timeline: Timeline, answerer: Answerer, rate: float, name: str | None = None) -> Tally:
    """Lay a model's answers over the labels. With a `name`, warn if the windows do not suit the model."""
    tally = Tally(windows=len(np.unique(timeline.owners)))
    firsts = np.searchsorted(timeline.owners, np.arange(len(timeline.windows) + 1)).tolist()
    labels = [timeline.classes[label] for label in timeline.labels.tolist()]
    lengths = timeline.seconds.tolist()
    for number, span in enumerate(answerer.spans(in_batches(timeline.windows, timeline.times), rate, name)):
        own_label, confidence = span.own_answer
        for piece in range(firsts[number], firsts[number + 1]):
            key = (labels[piece], span.label)
            tally.seconds[key] = tally.seconds.get(key, 0) + lengths[piece]
            if own_label != UNKNOWN_LABEL:
                is_right = label_key(labels[piece]) == label_key(own_label)
                place = min(int(confidence * CONFIDENCE_BINS), CONFIDENCE_BINS - 1)
                tally.by_confidence[place] += lengths[piece] * np.array([1, is_right, confidence])
    return tally


@dataclass
class TimedScore(Step):
    """`seconds` has a row for each class, and a column for each and one for any other answer."""

    sends = "For each activity, for how long the model gave each answer on the time that was held out"
    classes: int
    is_optional = True
    title = "Scoring by time"

    def is_needed(self, state: State) -> bool:
        return MODEL in state

    def down(self) -> Spec:
        return {MODEL: MODEL_SPEC}

    def up(self, count: int) -> Spec:
        shapes = {SECONDS: (self.classes, self.classes + 1), SECONDS_OFF: (self.classes,)}
        return {name: ArraySpec(shape, "float64", 0, MOST_SECONDS, 2**-10) for name, shape in shapes.items()}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        assert task.data.timeline is not None
        stored = StoredModel.unpack(arrays[MODEL].tobytes(), "The server's model")
        layout = task.federation.layout
        rate = layout.sample_rate or 1
        tally = tally_of(task.data.timeline(), Answerer(Model(stored).judge, stored, task.settings), rate)
        seconds = np.zeros((self.classes + 1, self.classes + 1))  # the last row takes what is no class
        for names, length in tally.seconds.items():
            seconds[tuple(class_numbers(names, layout.classes))] += length
        least = (task.settings.min_count - 1) * task.settings.hop / rate
        seconds = seconds[:-1] * (seconds[:-1].sum(axis=1, keepdims=True) > least)
        off = abs(seconds.sum(axis=0)[:-1] - seconds.sum(axis=1))
        return Upload({SECONDS: seconds, SECONDS_OFF: off}, len(task.data.test))

    def update(self, state: State, total: Total) -> State:
        return state | total.arrays


class Comparison(Step):
    """Scores a model and its `init-model` on the same time: what the latter has learnt, and the rest."""

    sends = "For how long the model, and the one that it began from, were right on that time"
    is_optional = True
    title = "Scoring init-model"

    def is_needed(self, state: State) -> bool:
        return NEWER in state

    def down(self) -> Spec:
        return dict.fromkeys((EARLIER, NEWER), MODEL_SPEC)

    def up(self, count: int) -> Spec:
        return {COMPARISON: ArraySpec((2, 3), "float64", 0, MOST_SECONDS, 2**-10)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        assert task.data.timeline is not None and task.data.test.times is not None
        timeline = task.data.timeline()
        rate = task.federation.layout.sample_rate or 1
        own, fresh = (
            times.recordings * 1e14 + times.starts
            for times in (
                timeline.times.take(timeline.owners),
                task.data.test.times.take(task.data.test.y >= 0),
            )
        )
        reach = 1e6 * task.settings.window / rate
        fresh = np.sort(fresh)
        is_fresh = np.searchsorted(fresh, own - reach) < np.searchsorted(fresh, own + reach)
        found = np.zeros((2, 3))  # learnt and not; by all seconds, and those that each model gets right
        for row, is_own in zip(found, (~is_fresh, is_fresh), strict=True):
            part = replace(timeline, seconds=timeline.seconds * is_own)
            row[0] = part.seconds.sum()
            for column, name in enumerate((EARLIER, NEWER) if row[0] else (), 1):
                stored = StoredModel.unpack(arrays[name].tobytes(), "The server's model")
                cells = tally_of(part, Answerer(Model(stored).judge, stored, task.settings), rate).seconds
                row[column] = sum(
                    n for (label, answer), n in cells.items() if label_key(label) == label_key(answer)
                )
        return Upload({COMPARISON: found}, len(task.data.test))

    def update(self, state: State, total: Total) -> State:
        return state | total.arrays
