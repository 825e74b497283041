"""A stock Flower app with fedsense's strategies and clients, on scikit-learn's handwritten digits."""

import numpy as np
import torch
from flwr.app import Context
from flwr.client import Client
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from sklearn.datasets import load_digits
from torch import nn

from fedsense.flower import FedRepa, FedRepaClient, FedUhd, FedUhdClient

CLIENTS, CLASSES, FEATURES, CLUSTERS = 5, 10, 128, 20


def load():
    """Return centred samples, their labels and their owners. Each client has four digits; -1 is held out."""
    x, y = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    owners = np.where(rng.random(len(y)) < 0.25, -1, (y // 2 + rng.integers(2, size=len(y))) % CLIENTS)
    return (x - x[owners >= 0].mean(axis=0)) / x.std(), y, owners


def network():
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, FEATURES), nn.ReLU()), nn.Linear(
        FEATURES, CLASSES
    )


def client_fn(context: Context) -> Client:
    number, (x, y, owners) = context.node_config["partition-id"], load()
    own, held = owners == number, np.flatnonzero(owners < 0)[number::CLIENTS]
    if context.run_config["method"] == "feduhd":
        return FedUhdClient.from_arrays(x[own], x_test=x[held], state=context.state).to_client()
    test = (x[held], y[held])
    return FedRepaClient.from_arrays(*network(), x[own], y[own], test=test, client_id=number).to_client()


client_app = ClientApp(client_fn)
server_app = ServerApp()  # Flower finds an app only by a plain assignment


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    rounds = context.run_config["num-rounds"]
    if context.run_config["method"] == "feduhd":
        strategy = FedUhd(CLUSTERS, min_available_nodes=CLIENTS)
        result = strategy.start(grid, strategy.initial_arrays(dimension=1000), rounds)
        x, y, owners = load()  # only to score: each cluster takes its commonest digit
        clusters, digits = FedUhdClient.from_arrays(x[owners < 0]).predict(result.arrays), y[owners < 0]
        accuracy = sum(np.bincount(digits[clusters == each]).max() for each in set(clusters)) / len(digits)
    else:
        torch.manual_seed(0)
        weights = nn.utils.parameters_to_vector(nn.Sequential(*network()).parameters()).detach()
        strategy = FedRepa(min_available_nodes=CLIENTS)
        result = strategy.start(grid, strategy.initial_arrays(weights, CLASSES, FEATURES), rounds)
        accuracy = result.evaluate_metrics_clientapp[rounds]["accuracy"]
    print(f"Accuracy: {accuracy:.3f}")
