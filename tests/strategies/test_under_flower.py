"""Our strategies and clients in a Flower app that is not ours."""

import importlib.util
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from flwr.clientapp import ClientApp
from torch import nn

from common.client import NamedClient
from common.errors import FedsenseError
from common.own_arrays import own_task
from common.steps import Total, Upload
from fedsense.engines.local import LocalGrid, simulated_nodes
from fedsense.engines.processes import free_ports, with_watchdog
from fedsense.engines.ray import ray_environment
from fedsense.flower import FedRepa, FedRepaClient, FedUhd, FedUhdClient
from fedsense.methods.training import Training
from strategies.fedavg import FedAvg
from strategies.sum_strategy import from_record, to_record
from tests.helpers import ROOT, model_arrays, slow, train

EXAMPLE = ROOT / "examples/flower-app"


class WaitingGrid(LocalGrid):
    """Has the one call that `Strategy.start` makes."""

    def send_and_receive(self, messages, timeout=None):
        awaited, replies = self.push_messages(messages), []
        while len(replies) < len(awaited):
            replies += self.pull_messages(awaited)
        return replies


def start(strategy, arrays, rounds, clients):
    app = ClientApp(lambda context: clients[context.node_config["partition-id"]](context).to_client())
    grid = WaitingGrid(simulated_nodes(len(clients)), [app])
    try:
        return strategy.start(grid, arrays, rounds)
    finally:
        grid.close()


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("example_app", EXAMPLE / "app.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def our_paper_run(example, **settings):
    x, y, owners = example.load()
    own = owners >= 0
    np.savez(
        "digits.npz",
        x_train=x[own],
        y_train=y[own],
        subject_train=owners[own],
        x_test=x[~own],
        y_test=y[~own],
    )
    return train(settings, data_dir="digits.npz", preset="paper", partition="subject", scaling="none")


def test_flowers_loop_averages_by_hand_and_leaves_out_nan():
    def sending(change, count):
        class Client(NamedClient):
            def train(self, arrays):
                return Upload({"change": np.array([count * change])}, count, {"loss": float(count)})

        return lambda _: Client(own_task(([[0]], None), None, 0, "", 0, None))

    clients = [sending(1.0, 1), sending(5.0, 3), sending(np.nan, 9)]
    result = start(FedAvg(fraction_evaluate=0), to_record({"weights": np.ones(1)}), 2, clients)
    assert from_record(result.arrays)["weights"] == [9] and result.train_metrics_clientapp[2]["loss"] == 2.5


def test_feduhd_under_flowers_loop_gives_exactly_our_paper_runs_clusters(example):
    x, _, owners = example.load()
    clients = [
        lambda c, own=x[owners == n]: FedUhdClient.from_arrays(own, state=c.state, start="shared")
        for n in range(5)
    ]
    strategy = FedUhd(7)
    result = start(strategy, strategy.initial_arrays(256), 4, clients)
    ours = our_paper_run(
        example, strategy="feduhd", num_clusters=7, dimension=256, num_rounds=4, start="shared"
    )
    np.testing.assert_array_equal(from_record(result.arrays)["clusters"], model_arrays(ours)["clusters"])


def test_fedrepa_under_flowers_loop_gives_our_paper_runs_weights(example):
    x, y, owners = example.load()
    first = model_arrays(our_paper_run(example, num_rounds=1, learning_rate=1e-30))["weights"]
    clients = [
        lambda _, n=n: FedRepaClient.from_arrays(
            *example.network(), x[owners == n], y[owners == n], client_id=n
        )
        for n in range(5)
    ]
    result = start(FedRepa(), FedRepa.initial_arrays(first, 10, 128), 3, clients)
    ours = model_arrays(our_paper_run(example, num_rounds=3, network="mlp"))["weights"]
    assert np.abs(ours - first).max() > 0.01
    np.testing.assert_allclose(from_record(result.arrays)["weights"], ours, atol=1e-4)


def test_a_strategy_sees_the_totals_noise_and_may_add_remarks():
    class Noting(FedAvg):
        def update(self, state, total):
            total.remarks.append(f"noise {total.noise['change']}")
            return state

    total = Total({}, 1, noise={"change": 2.0})
    Training(Noting, None, {}, lambda _: {}).update({}, total)
    assert total.remarks == ["noise 2.0"]


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [([0, 2], {}, "from 0 to 1"), ([0], {}, "for each sample"), ([0, 1], {"betta": 1}, "'beta'")],
)
def test_a_client_refuses_wrong_labels_and_options(y, options, cause):
    with pytest.raises(FedsenseError, match=cause):
        FedRepaClient.from_arrays(nn.Identity(), nn.Linear(3, 2), np.ones((2, 3)), y, **options)


@pytest.mark.processes
@pytest.mark.parametrize("method", ["feduhd", *slow("fedrepa")])
def test_flwr_run_runs_the_example_and_it_learns_as_well_as_our_paper_run(example, method):
    assert sum(len(path.read_text().splitlines()) for path in EXAMPLE.glob("*.*")) < 100
    shutil.copytree(EXAMPLE, "flower-app", ignore=shutil.ignore_patterns("__pycache__"))
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        environment = ray_environment(Path(scratch)) | {
            "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(free_ports(1)[0])
        }
        command = [
            "flwr",
            "run",
            ".",
            "--stream",
            "--run-config",
            f"method='{method}'",
            "--federation-config",
        ]
        with with_watchdog(
            [*command, "num-supernodes=5"], environment, Path("flower-app").absolute()
        ) as process:
            output = process.stdout.read().decode()
    found = re.search(r"Accuracy: ([\d.]+)", output)
    assert found, output
    own = {"num-clusters": example.CLUSTERS} if method == "feduhd" else {"network": "mlp"}
    ours = our_paper_run(example, strategy=method, num_rounds=20, **own)["final_accuracy"]
    assert float(found[1]) > max(ours - 0.03, 0.75)
