"""FedUHD's speed and memory, on made-up data."""

import os
import statistics
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import fedsense
from benchmarks.measure import cpu_milliseconds, in_new_process, round_seconds
from benchmarks.recordings import write_rows_of_signal
from common.agreement import Agreement, Layout
from common.arrays import Array
from common.device_data import DeviceData, Split
from common.steps import Task
from common.store.cache import Cache
from fedsense.config.resolve import settle, with_defaults
from fedsense.runtime.events import Event
from fedsense.store.device_state import DeviceState
from feduhd_app.encoded import EncodedSplit
from feduhd_app.method import FedUhdMethod

LARGE = {"strategy": "feduhd", "dimension": 10_000, "num-clusters": 64}


def features(count: int, spread: int = 20) -> Array:
    """Return 512 features that vary without gaps in `spread` directions."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(count, spread)) @ rng.normal(size=(spread, 512))
    return (latent + rng.normal(size=(count, 512))).astype("f")


def client_round() -> Iterator[str]:
    """The fewer directions the data varies in, the more steps k-means takes to settle."""
    for spread, bits in product((2, 20), (0, 3)):
        with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
            yield f"wire-bits={bits}: {_client_round(features(500, spread), bits, Path(scratch))}"


def _client_round(samples: Array, bits: int, scratch: Path) -> str:
    from sklearn.cluster import KMeans

    settings, layout = (
        with_defaults(LARGE | {"preset": "paper", "removal": "off", "wire-bits": bits}),
        Layout(shape=(512,)),
    )
    settings, federation = settle(settings, layout, 0), Agreement.unscaled(layout)
    split = Split(samples, np.full(len(samples), -1))
    data, memory = DeviceData("0", layout, split, split, "", ""), DeviceState(scratch, "run", "0", 0)
    task, method = (
        Task(settings, federation, data, 2, memory, Cache(scratch)),
        FedUhdMethod(settings, federation),
    )
    state = method.init()
    (step,) = method.steps(2)
    signs = EncodedSplit(method.options, task, split, state).samples.signs().astype("f")
    reference = KMeans(64, init=state["clusters"].astype("f"), n_init=1, max_iter=10, tol=0)
    # After round 1, clusters are wider integers, which are slower to multiply. Cosine ignores the factor.
    sent = state | {
        "clusters": (3 if bits else 100) * state["clusters"].astype(np.int8 if bits else np.int16)
    }
    ours, theirs = cpu_milliseconds(
        [
            lambda: step.local(sent, task),
            lambda: reference.fit(signs),
        ]
    )
    return (
        f"ours {ours:.1f} ms, scikit-learn {theirs:.1f} ms ({reference.n_iter_} steps): "
        f"{theirs / ours:.1f} times as fast"
    )


def traffic() -> Iterator[str]:
    """UCI HAR with every default, on 30 seeds, against dense float32 clusters both ways."""
    own = {"strategy": "feduhd", "dataset": "uci-har", "data_dir": os.environ.get("FEDSENSE_HAR")}
    own |= {"evaluate_on": "validation"} if os.environ.get("FEDSENSE_TUNING") else {}
    dense = 20 * 10 * 2 * 12 * 1000 * 4
    for secure_sum in (False, True):
        with tempfile.TemporaryDirectory() as scratch:
            runs = [
                fedsense.run(**own, secure_sum=secure_sum, seed=seed, output_dir=f"{scratch}/{seed}").summary
                for seed in range(30)
            ]
        up, down, accuracy = (
            np.mean([run[key] for run in runs]) for key in ("bytes_up", "bytes_down", "accuracy")
        )
        yield (
            f"secure-sum={secure_sum}: {up / 1e6:.2f} MB up and {down / 1e6:.2f} down, "
            f"{(up + down) / dense:.3f} of dense; majority vote {accuracy:.1%}"
        )


def _rounds_beside_products(settings: dict[str, object]) -> tuple[list[float], list[float]]:
    """Return the seconds of each round, and of all devices' matrix products timed just after it."""
    samples, clusters = np.ones((500, 10_000), "f"), np.ones((64, 10_000), "f")
    products = []

    def after(event: Event) -> None:
        if event["event"] == "round":
            products.append(100 * cpu_milliseconds([lambda: samples @ clusters.T], 50)[0] / 1000)

    return round_seconds(settings, after), products


def large_federation() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(Path(scratch, "x.npz"), x_train=features(50_000))
        settings = LARGE | {"dataset": "arrays", "data-dir": scratch, "num-clients": 100, "partition": "iid"}
        settings |= {
            "num-rounds": 10,
            "workers": 1,
            "cache-dir": f"{scratch}/c",
            "output-dir": f"{scratch}/r",
        }
        (rounds, products), _, megabytes = in_new_process(_rounds_beside_products, settings)
    settled, floats = statistics.median(rounds[2:]), statistics.median(products[2:])
    yield (
        f"{megabytes:.0f} MB; a round {settled:.2f} s, its product as floats {floats:.2f} s: "
        f"{settled / floats:.1f} times; the first two rounds take {sum(rounds[:2]):.0f} s"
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
