"""FedAvg on UCI HAR as Flower's tutorial would have it. Usage: python -m benchmarks.stock_flower NPZ_FOLDER.

It prints the time at the end of each round. `benchmarks.engines` runs it, and keeps it on loopback.
"""

import sys
import time

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.training import CLIENTS, ENGINE_ROUNDS, plain_epoch, plain_network

client, server = ClientApp(), ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    torch.set_num_threads(1)
    with np.load(f"{message.content['config']['folder']}/{context.node_config['partition-id']}.npz") as data:
        x, y = torch.tensor(data["x"]), torch.tensor(data["y"])
    network = plain_network()
    network.load_state_dict(message.content["arrays"].to_torch_state_dict())
    plain_epoch(network, x, y)
    content = {"arrays": ArrayRecord(network.state_dict()), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(content), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    FedAvg(fraction_evaluate=0, min_train_nodes=CLIENTS, min_available_nodes=CLIENTS).start(
        grid,
        ArrayRecord(plain_network().state_dict()),
        ENGINE_ROUNDS,
        train_config=ConfigRecord({"folder": sys.argv[1]}),
        evaluate_fn=lambda *_: print("ended", time.time(), flush=True),
    )


if __name__ == "__main__":
    backend = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": {"num_cpus": 2}}
    run_simulation(server, client, CLIENTS, backend_config=backend)
