"""A client's task in someone else's Flower app, which brings its own arrays and has no run folder."""

import numpy as np
from flwr.app import RecordDict
from numpy.typing import ArrayLike

from common.agreement import Agreement, Layout
from common.arrays import Array
from common.client import ContextState
from common.device_data import UNLABELLED, DeviceData, Split
from common.errors import FedsenseError, did_you_mean
from common.options import Options, Overrides, given
from common.settings import Settings
from common.steps import Task
from common.store.cache import NoCache

Labelled = tuple[ArrayLike, ArrayLike | None]


def known(options: Overrides, owner: type[Options]) -> Overrides:
    """Return keyword options, or refuse one that a method does not have."""
    for key in given(options):
        if key not in owner.own_keys():
            raise FedsenseError(
                f"'{key}' is not an option of {owner.__doc__}.{did_you_mean(key, owner.own_keys())}"
            )
    return options


def _split(x: ArrayLike, y: ArrayLike | None, class_count: int) -> Split:
    samples = np.asarray(x, np.float32)
    labels: Array = np.full(len(samples), UNLABELLED) if y is None else np.asarray(y)
    if samples.ndim < 2 or not np.isfinite(samples).all():
        raise FedsenseError("x must hold finite numbers, with a row for each sample.")
    if labels.shape != samples.shape[:1] or not np.isin(labels, range(UNLABELLED, class_count)).all():
        raise FedsenseError(
            f"y must have a number from 0 to {class_count - 1} for each sample, or -1 for no label."
        )
    return Split(samples, labels.astype(np.int64))


def own_task(
    train: Labelled,
    test: Labelled | None,
    class_count: int,
    client_id: object,
    seed: int,
    state: RecordDict | None,
) -> Task:
    """Return the task of a client with these samples, which are taken as they are: unscaled."""
    own = _split(*train, class_count)
    held = _split(*test, class_count) if test else Split(own.x[:0], own.y[:0])
    layout = Layout(shape=own.x.shape[1:], classes=tuple(map(str, range(class_count))))
    data = DeviceData(str(client_id), layout, own, held, "", "")
    return Task(
        Settings.parse({"seed": seed}), Agreement.unscaled(layout), data, 1, ContextState(state), NoCache()
    )
