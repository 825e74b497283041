"""Gathering the classes' names in a sum, so that nobody learns who has which activity."""

import json
from dataclasses import dataclass

import numpy as np

from common.arrays import Arrays
from common.errors import FedsenseError
from common.limits import MAX_CLASSES
from common.names import distinct_labels
from common.specs import Spec
from common.steps import State, Step, Task, Total, Upload
from fedsense.aggregation.union import TABLES, NameTable

FOUND = "class-names"  # in the state, as JSON


@dataclass
class ClassNames(Step):
    sends = "The names of its activities, mixed with everybody's so that nobody can tell who has which"
    table: NameTable

    def is_needed(self, state: State) -> bool:
        return FOUND not in state

    def up(self, count: int) -> Spec:
        return {"names": self.table.spec}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        data = task.data
        labels = np.unique(np.append(data.train.y, data.test.y))
        names = (data.layout.classes[label] for label in labels if label >= 0)
        return Upload({"names": self.table.of(names)}, max(len(data.train), 1))

    def update(self, state: State, total: Total) -> State:
        names = self.table.names_in(total.arrays["names"])
        if names is None and self.table != TABLES[-1]:
            return state
        if names is None or len(distinct_labels(names)) > MAX_CLASSES:
            raise FedsenseError(f"The devices have over {MAX_CLASSES} classes between them, the limit.")
        return state | {FOUND: np.frombuffer(json.dumps(distinct_labels(names)).encode(), np.uint8)}


def classes_in(state: State) -> tuple[str, ...]:
    return tuple(json.loads(state[FOUND].tobytes()))
