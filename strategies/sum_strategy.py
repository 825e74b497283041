"""The Flower Strategy that ours extend. Each is one rule, `update`, from the sum of the clients' uploads.

Flower's `Strategy.start` reaches that rule through `aggregate_train`, with any `ClientApp` whose `client_fn`
returns the matching NumPyClient. fedsense's own round loop forms the sum itself, and calls the same rule.
"""

import math
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from logging import INFO, WARNING

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from common.arrays import Arrays
from common.client import ARRAY_NAMES, SERVER_ROUND
from common.randomness import generator
from common.steps import State, Total, Upload


def to_record(arrays: Arrays) -> ArrayRecord:
    """Wrap arrays for Flower."""
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def from_record(record: ArrayRecord) -> Arrays:
    """Undo `to_record`."""
    return {name: array.numpy() for name, array in record.items()}


def added(uploads: Sequence[Upload]) -> Arrays:
    """Add uploads up, in their order."""
    first, *rest = (upload.arrays for upload in uploads)
    wide = {
        name: array.astype(np.int64) if array.dtype.kind == "i" else array for name, array in first.items()
    }
    return {name: sum((each[name] for each in rest), array) for name, array in wide.items()}


def _results(replies: Iterable[Message], kind: str) -> list[tuple[RecordDict, int, dict[str, object]]]:
    """Return the content, the number of examples and the metrics of each NumPyClient that has answered."""
    found = []
    for reply in sorted(replies, key=lambda each: each.metadata.src_node_id):
        if reply.has_error() or reply.content.config_records[f"{kind}.status"]["code"]:
            log(
                WARNING,
                "Node %s failed: %s",
                reply.metadata.src_node_id,
                reply.has_error() and reply.error.reason,
            )
        elif count := int(str(reply.content.metric_records[f"{kind}.num_examples"]["num_examples"])):
            found.append(
                (reply.content, count, dict[str, object](reply.content.config_records[f"{kind}.metrics"]))
            )
    return found


def _means(weighted: Sequence[tuple[int, dict[str, object]]]) -> dict[str, float]:
    total = sum(count for count, _ in weighted)
    names = [name for name, value in weighted[0][1].items() if isinstance(value, float)]
    return {name: sum(count * float(str(own[name])) for count, own in weighted) / total for name in names}


@dataclass(kw_only=True)
class SumStrategy(Strategy):
    """Its arrays are the whole state, so it keeps nothing between rounds.

    `fraction_train` and `fraction_evaluate` are the shares of the nodes that are asked in a round, and
    `min_available_nodes` is how many it waits for. `seed` decides whatever is random on the server.
    """

    fraction_train: float = 1.0
    fraction_evaluate: float = 1.0
    min_available_nodes: int = 2
    seed: int = field(default_factory=int)  # with no class attribute, a subclass may declare its own

    @abstractmethod
    def update(self, state: State, total: Total) -> State:
        """Return the next state."""

    def summary(self) -> None:
        log(INFO, "\t%r", self)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = self._requests(MessageType.TRAIN, self.fraction_train, server_round, arrays, config, grid)
        self._state, self._node_count = from_record(arrays), len(list(grid.get_node_ids()))
        return messages

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self._requests(
            MessageType.EVALUATE, self.fraction_evaluate, server_round, arrays, config, grid
        )

    def _requests(
        self,
        kind: str,
        fraction: float,
        server_round: int,
        arrays: ArrayRecord,
        config: ConfigRecord,
        grid: Grid,
    ) -> list[Message]:
        """Address a sample of the nodes, under the record names that Flower hands to a NumPyClient."""
        while len(nodes := sorted(grid.get_node_ids())) < self.min_available_nodes:
            time.sleep(1)
        order = generator(self.seed, kind, server_round).permutation(len(nodes))
        prefix = "fitins" if kind == MessageType.TRAIN else "evaluateins"
        told = ConfigRecord({**config, SERVER_ROUND: server_round, ARRAY_NAMES: " ".join(arrays)})
        content = RecordDict({f"{prefix}.parameters": arrays, f"{prefix}.config": told})
        return [Message(content, nodes[at], kind) for at in order[: math.ceil(fraction * len(nodes))]]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        uploads, reported = [], []
        for content, count, metrics in _results(replies, "fitres"):
            values = content.array_records["fitres.parameters"].to_numpy_ndarrays()
            if all(np.isfinite(array).all() for array in values):
                uploads.append(
                    Upload(dict(zip(str(metrics[ARRAY_NAMES]).split(), values, strict=True)), count)
                )
                reported.append((count, metrics))
            else:
                log(WARNING, "An upload holds NaN or infinity, and is left out.")
        if not uploads:
            return None, None
        count = sum(upload.count for upload in uploads)
        total = Total(added(uploads), count, len(uploads), server_round, each=tuple(uploads))
        # Those that were not heard are taken to be like those that were.
        total = replace(total, all_count=count * self._node_count // len(uploads))
        state = self._state | self.update(self._state, total)
        for text in total.remarks:
            log(WARNING, text)
        return to_record(state), MetricRecord({**_means(reported), **total.measures})

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        weighted = [
            (count, {"loss": content.metric_records["evaluateres.loss"]["loss"], **metrics})
            for content, count, metrics in _results(replies, "evaluateres")
        ]
        return MetricRecord({**_means(weighted)}) if weighted else None
