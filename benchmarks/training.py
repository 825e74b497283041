"""A round on UCI HAR: FedREPA against FedAvg, and the local engine against a bare PyTorch loop."""

import os
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.measure import Report, round_seconds, taking_turns
from common.agreement import Agreement, Layout
from common.device_data import DeviceData
from common.nn.networks import Network, named_encoder
from fedsense.config.resolve import with_defaults
from fedsense.data.sources import simulated_devices
from fedsense.runtime.events import Event

HAR = {"dataset": "uci-har", "data-dir": os.environ.get("FEDSENSE_HAR"), "preset": "paper", "alpha": 0.1}
WARM_UP_ROUNDS = 3
TIMED_ROUNDS = 25
CLIENTS, ENGINE_ROUNDS = 10, 30


def har_devices() -> list[DeviceData]:
    return [load().first for load in simulated_devices(with_defaults(HAR), for_features=False).values()]


def plain_network() -> Network:
    federation = Agreement.unscaled(Layout(shape=(9, 128)))
    encoder, size = named_encoder("sensor-cnn", federation.layout)
    return Network(encoder, size, federation, torch.nn.Linear(size, 6))


def plain_epoch(network: Network, x: torch.Tensor, y: torch.Tensor) -> None:
    optimiser = torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)
    for batch in torch.randperm(len(y)).split(32):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
        optimiser.step()


def _bare_loop(report: Report) -> None:
    """FedAvg as one would write it by hand, with the same network, split and optimiser."""
    torch.set_num_threads(1)
    data = [(torch.tensor(device.train.x[:]), torch.tensor(device.train.y)) for device in har_devices()]
    network = plain_network()
    shared, total = {k: v.clone() for k, v in network.state_dict().items()}, sum(len(y) for _, y in data)
    while True:
        started, mean = time.perf_counter(), {name: torch.zeros_like(value) for name, value in shared.items()}
        for x, y in data:
            network.load_state_dict(shared)
            plain_epoch(network, x, y)
            for name, value in network.state_dict().items():
                mean[name] += value * (len(y) / total)
        shared = mean
        report(time.perf_counter() - started)


def _engine(strategy: str, workers: int, output_dir: str, report: Report) -> None:
    def listen(event: Event) -> None:
        if event["event"] == "round":
            report(event["record"]["seconds"])

    settings = {"strategy": strategy, "workers": workers, "num-rounds": 1000, "output-dir": output_dir}
    round_seconds(HAR | settings, listen)


def rounds() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        engines = [
            partial(_engine, strategy, workers, f"{scratch}/{strategy}-{workers}")
            for strategy, workers in (("fedavg", 1), ("fedrepa", 1), ("fedavg", 2))
        ]
        seconds = taking_turns([_bare_loop, *engines], WARM_UP_ROUNDS + TIMED_ROUNDS)
    bare, fedavg, fedrepa, two_cores = np.array(seconds)[:, WARM_UP_ROUNDS:]
    yield f"FedAvg on one core {np.median(fedavg):.2f} s: {np.median(fedavg / bare):.2f} times the bare loop"
    yield f"FedREPA on one core {np.median(fedrepa):.2f} s: {np.median(fedrepa / fedavg):.2f} times FedAvg"
    yield (
        f"FedAvg on two cores {np.median(two_cores):.2f} s: {np.median(bare / two_cores):.2f} times as fast "
        f"as the bare loop, and {np.median(fedavg / two_cores):.2f} times as fast as on one"
    )
