"""How long each activity's bouts last, from sums. A bout is an unbroken stretch of one activity."""

import numpy as np

from common.arrays import Arrays
from common.device_data import count_classes
from common.specs import CountSpec, Spec
from common.steps import State, Task

# Scripted sessions have longer bouts than real days, so no class is given more. It is also the default.
LONGEST_SECONDS = 50.0
PRIOR_BOUTS = 0.1


def bout_spec(classes: int, count: int) -> Spec:
    return dict.fromkeys(("bouts", "bout-windows"), CountSpec((classes,), high=count))


def bout_sums(task: Task) -> Arrays:
    """Count each class's bouts, and the windows in them. Samples that were dealt out have no bouts."""
    train, layout, settings = task.data.train, task.federation.layout, task.settings
    labels = firsts = train.y[:0]
    if train.times and layout.sample_rate and task.data.timeline:
        follows = train.times.follows(1e6 * settings.hop / layout.sample_rate)
        labels, firsts = train.y, train.y[~follows | (np.diff(train.y, prepend=-2) != 0)]
    windows, bouts = (count_classes(each, len(layout.classes)) for each in (labels, firsts))
    is_shared = windows >= settings.min_count
    return {"bouts": bouts * is_shared, "bout-windows": windows * is_shared}


def mean_bouts(state: State, classes: tuple[str, ...], window: float, hop: float) -> dict[str, float]:
    """Return each class's mean bout in whole seconds. `window` and `hop` are in seconds too."""
    if "bouts" not in state:
        return {}
    seconds = state["bout-windows"] * hop + state["bouts"] * window
    means = (seconds + PRIOR_BOUTS * LONGEST_SECONDS) / (state["bouts"] + PRIOR_BOUTS)
    return dict(zip(classes, np.rint(means).clip(1, LONGEST_SECONDS).tolist(), strict=True))
