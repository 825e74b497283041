"""The server's memory against the number of devices, under the `local` engine."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import in_new_process, round_seconds


def many_devices() -> Iterator[str]:
    """The data is the same for each count, so only the replies could make the process grow."""
    for clients in (10, 100, 1000):
        with tempfile.TemporaryDirectory() as scratch:
            x = np.random.default_rng(0).normal(size=(2000, 1000)).astype("f")
            np.savez(Path(scratch, "x.npz"), x_train=x, y_train=x[:, 0] > 0)
            settings = {
                "preset": "paper",
                "dataset": "arrays",
                "data-dir": scratch,
                "partition": "iid",
                "num-clients": clients,
                "num-rounds": 2,
                "workers": 1,
                "cache-dir": f"{scratch}/cache",
                "output-dir": f"{scratch}/run",
            }
            _, seconds, megabytes = in_new_process(round_seconds, settings)
        yield f"{clients} clients: {megabytes:.0f} MB, {seconds:.0f} s"
