from pathlib import Path

import numpy as np
import pandas as pd

from common.device_data import Times
from fedsense.config.resolve import with_defaults
from fedsense.data.sources import simulated_devices
from fedsense.model.live import LiveStream
from fedsense.recordings.windows import Stretches, Windows
from tests.helpers import write_recordings


def test_cutting_by_hand():
    """At 10 Hz: 9 rows, then 3 of another label, then after a gap 6 from 5 s on."""
    stretches = Stretches(
        np.array([0, 9, 12]), Times(np.array([0, 0.9e6, 5e6]), np.zeros(3, int), np.array([1, 1, 2]))
    )
    windows = Windows.cut(np.arange(18)[:, None], stretches, length=4, stride=2, rate=10)
    assert windows[:][:, 0, 0].tolist() == [0, 2, 4, 12, 14] and windows.shape == (5, 1, 4)
    assert (windows.times.starts / 1e6).tolist() == [0, 0.2, 0.4, 5, 5.2]
    assert windows.times.follows(0.2e6).tolist() == [False, True, True, False, True]
    assert windows.take(np.array([0, 2])).times.follows(0.2e6).tolist() == [False, False]


def test_a_task_has_the_same_windows_and_times_as_a_stream():
    path = write_recordings(Path("data"), ["ann"]) / "ann/day-1.csv"
    pd.read_csv(path).drop(range(1000, 1100)).drop(columns="label").to_csv(path, index=False)
    settings = with_defaults({"strategy": "pooled", "data-dir": "data", "channels": "acc_x,acc_y,acc_z"})
    train = simulated_devices(settings, for_features=False)["ann"]().first.train
    with path.open("rb") as stream:
        batches = list(LiveStream(stream, settings, 50).windows())
    np.testing.assert_array_equal(train.x[:], np.concatenate([batch[:] for batch in batches]))
    np.testing.assert_equal(train.times.starts, np.concatenate([batch.times.starts for batch in batches]))
    assert train.times.starts[~train.times.follows(64 * 20_000)].tolist() == [0, 22e6]


def test_the_times_of_a_public_set_reach_its_clients():
    settings = with_defaults({"strategy": "feduhd", "partition": "subject", "holdout-fold": 1})
    data = simulated_devices(settings, for_features=True)["0"]().first
    for side in (data.train, data.test):
        assert (~side.times.follows(64 * 20_000)).sum() == len(set(side.times.recordings)) > 1
