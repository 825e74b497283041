"""FedUHD's speed and memory, on made-up data."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import cpu_milliseconds, in_new_process, round_seconds
from benchmarks.recordings import write_rows_of_signal
from common.arrays import Array
from common.data.device_data import DeviceData, Split
from common.federation import Federation, Layout
from common.method import Task
from common.store.cache import Cache
from common.store.device_state import DeviceState
from fedsense.resolve import with_defaults
from feduhd_app.encoded import EncodedSplit
from feduhd_app.method import FedUhdMethod

LARGE = {"strategy": "feduhd", "dimension": 10_000, "num-clusters": 64}


def features(count: int) -> Array:
    """Return 512 features of overlapping groups, which keep k-means busy for its 10 steps."""
    rng = np.random.default_rng(0)
    return (rng.normal(size=(count, 20)) @ rng.normal(size=(20, 512)) + rng.normal(size=(count, 512))).astype(
        "f"
    )


def client_round() -> Iterator[str]:
    from sklearn.cluster import KMeans

    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        settings, layout = with_defaults(LARGE | {"preset": "paper", "removal": "off"}), Layout(shape=(512,))
        federation = Federation(layout, np.zeros(512, "f"), np.ones(512, "f"))
        split = Split(features(500), np.full(500, -1))
        state = DeviceState(Path(scratch, "state"), "run", "0", 0)
        task = Task(
            settings,
            federation,
            DeviceData("0", layout, split, split, "", ""),
            1,
            state,
            Cache(Path(scratch)),
        )
        method = FedUhdMethod(settings, federation)
        start, digest = method.initial_arrays().values()
        signs = EncodedSplit(task, split, digest).samples.signs().astype("f")
        reference = KMeans(64, init=start.astype("f"), n_init=1, max_iter=10, tol=0)
        ours, theirs = cpu_milliseconds(
            [lambda: method.client(task).fit([start, digest], {}), lambda: reference.fit(signs)]
        )
    yield (
        f"ours {ours:.1f} ms, scikit-learn {theirs:.1f} ms ({reference.n_iter_} steps): "
        f"{theirs / ours:.1f} times as fast"
    )


def large_federation() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(Path(scratch, "x.npz"), x_train=features(50_000))
        settings = LARGE | {
            "dataset": "arrays",
            "data-dir": scratch,
            "num-clients": 100,
            "partition": "iid",
            "workers": 1,
        }
        settings |= {"num-rounds": 7, "cache-dir": f"{scratch}/cache", "output-dir": f"{scratch}/run"}
        seconds, _, megabytes = in_new_process(round_seconds, settings)
    samples, clusters = np.ones((500, 10_000), "f"), np.ones((64, 10_000), "f")
    with threadpool_limits(1):
        product = 100 * cpu_milliseconds([lambda: samples @ clusters.T], 50)[0] / 1000
    settled = statistics.median(seconds[3:])
    yield (
        f"{megabytes:.0f} MB; a round {settled:.2f} s, its matrix product "
        f"{product:.2f} s: {settled / product:.1f} times"
    )


def large_device() -> Iterator[str]:
    for windows in (25_000, 100_000):
        with tempfile.TemporaryDirectory() as scratch:
            write_rows_of_signal(Path(scratch, "data/device/a.csv"), 16 * windows + 112)
            settings = LARGE | {
                "dataset": "recordings",
                "data-dir": f"{scratch}/data",
                "stride": 16,
                "num-rounds": 4,
            }
            settings |= {
                "holdout-fraction": 0,
                "cache-dir": f"{scratch}/cache",
                "output-dir": f"{scratch}/run",
            }
            seconds, total, megabytes = in_new_process(round_seconds, settings)
        yield (
            f"{windows:,} windows: {megabytes:.0f} MB, {total:.0f} s for 4 rounds "
            f"from the CSV, a warm round {seconds[-1]:.2f} s"
        )
