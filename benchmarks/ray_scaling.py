"""The `ray` engine with many clients."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import fedsense
from benchmarks.watching import watching
from fedsense.store.run_folder import RunFolder


def many_clients() -> Iterator[str]:
    for clients in (100, 1000):
        with tempfile.TemporaryDirectory() as scratch, watching("flwr-simulation", 0.5) as server:
            np.savez(Path(scratch, "x.npz"), x_train=np.random.default_rng(0).normal(size=(20 * clients, 64)))
            settings = {
                "strategy": "feduhd",
                "dataset": "arrays",
                "data-dir": scratch,
                "partition": "iid",
                "num-rounds": 4,
            }
            result = fedsense.run(
                settings,
                engine="ray",
                num_clients=clients,
                cache_dir=f"{scratch}/cache",
                output_dir=f"{scratch}/run",
            )
            seconds = RunFolder(result.output_dir).read_metrics()[2]["seconds"]
        yield (
            f"{clients} clients: a warm round {seconds:.1f} s, the server "
            f"{max(mb for _, mb in server.values()):.0f} MB"
        )
