"""A round on UCI HAR: FedREPA against FedAvg, and the local engine against a bare PyTorch loop."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.measure import round_seconds
from common.data.sources import simulated_devices
from common.federation import Federation
from fedsense.resolve import with_defaults

HAR = {"dataset": "uci-har", "data-dir": os.environ.get("FEDSENSE_HAR"), "preset": "paper", "alpha": 0.1}
REPEATS = 3
TIMED_ROUNDS = 3


def _engine(strategy: str, workers: int) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        # The first round warms up, and the last five are evaluated.
        settings = {
            "strategy": strategy,
            "workers": workers,
            "num-rounds": TIMED_ROUNDS + 6,
            "output-dir": scratch,
        }
        return round_seconds(HAR | settings)[1:]


def _bare_loop() -> list[float]:
    """FedAvg as one would write it by hand, with the same network, split and optimiser."""
    import torch

    from common.nn.networks import build_network

    torch.set_num_threads(1)
    settings = with_defaults(HAR)
    devices = [load() for load in simulated_devices(settings, for_features=False).values()]
    data = [(torch.tensor(device.train.x[:]), torch.tensor(device.train.y)) for device in devices]
    network = build_network(settings, Federation(devices[0].layout, np.zeros(9, "f"), np.ones(9, "f")), 6)
    shared, total = {k: v.clone() for k, v in network.state_dict().items()}, sum(len(y) for _, y in data)
    seconds = []
    for _ in range(TIMED_ROUNDS + 1):
        started, mean = time.perf_counter(), {name: torch.zeros_like(value) for name, value in shared.items()}
        for x, y in data:
            network.load_state_dict(shared)
            optimiser = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
            for batch in torch.randperm(len(y)).split(32):
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
                optimiser.step()
            for name, value in network.state_dict().items():
                mean[name] += value * (len(y) / total)
        shared = mean
        seconds.append(time.perf_counter() - started)
    return seconds[1:]


def rounds() -> Iterator[str]:
    works = [
        _bare_loop,
        lambda: _engine("fedavg", 1),
        lambda: _engine("fedrepa", 1),
        lambda: _engine("fedavg", 2),
    ]
    times: list[list[float]] = [[] for _ in works]
    for _ in range(REPEATS):
        for work, own in zip(works, times, strict=True):
            own += work()
    bare, fedavg, fedrepa, two_cores = map(statistics.median, times)
    yield f"FedREPA {fedrepa:.3f} s a round, FedAvg {fedavg:.3f} s: {fedrepa / fedavg:.2f} times"
    yield f"bare PyTorch {bare:.3f} s: the local engine takes {fedavg / bare:.2f} times that on one core"
    yield f"on two cores {two_cores:.3f} s: {bare / two_cores:.2f} times as fast as the bare loop"
