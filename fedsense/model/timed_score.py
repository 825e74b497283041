"""Devices score a finished model as `fedsense evaluate` would: by time, changes included."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from common.arrays import Array, Arrays, blocks
from common.device_data import MODEL_BLOCK, Times, class_numbers
from common.limits import MAX_MODEL_BYTES
from common.specs import ArraySpec, Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from fedsense.model.model import Model
from fedsense.model.over_time import in_bouts

MODEL, SECONDS, SECONDS_OFF = "model-file", "seconds", "seconds-off"
MOST_SECONDS = 1e9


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
        return {MODEL: ArraySpec((MAX_MODEL_BYTES,), "int", -128, 127, may_end_early=True)}

    def up(self, count: int) -> Spec:
        shapes = {SECONDS: (self.classes, self.classes + 1), SECONDS_OFF: (self.classes,)}
        return {name: ArraySpec(shape, "float64", 0, MOST_SECONDS, 2**-10) for name, shape in shapes.items()}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        assert task.data.timeline is not None
        stored, timeline = (
            StoredModel.unpack(arrays[MODEL].tobytes(), "The server's model"),
            task.data.timeline(),
        )
        layout, times = task.federation.layout, timeline.times
        judge, rate = Model(stored).judge, layout.sample_rate or 1

        def batches(index: Array) -> Iterator[tuple[Array, Times]]:
            return (
                (timeline.windows[index[rows]], times.take(index[rows]))
                for rows in blocks(len(index), MODEL_BLOCK)
            )

        runs = np.split(
            np.arange(len(times.starts)), np.flatnonzero(~times.follows(1e6 * task.settings.hop / rate))[1:]
        )
        said = [
            span.label for run in runs for span in in_bouts(judge, stored, batches(run), task.settings, rate)
        ]
        names, answers = np.unique(np.array(said, str), return_inverse=True)
        columns = class_numbers(tuple(names.tolist()), layout.classes)[answers]
        rows = class_numbers(timeline.classes, layout.classes)[timeline.labels]
        seconds = np.zeros((self.classes + 1, self.classes + 1))  # the last row takes what is no class
        np.add.at(seconds, (rows, columns[timeline.owners]), timeline.seconds)
        least = (task.settings.min_count - 1) * task.settings.hop / rate
        seconds = seconds[:-1] * (seconds[:-1].sum(axis=1, keepdims=True) > least)
        off = abs(seconds.sum(axis=0)[:-1] - seconds.sum(axis=1))
        return Upload({SECONDS: seconds, SECONDS_OFF: off}, len(task.data.test))

    def update(self, state: State, total: Total) -> State:
        return state | total.arrays
