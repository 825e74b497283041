"""The Flower Strategy that ours extend: it sends to every node in the grid and unwraps replies."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from logging import INFO
from typing import Any, Protocol, runtime_checkable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from common.arrays import Array, Arrays
from common.payloads import NUM_EXAMPLES, Upload, from_record, to_record
from common.settings import Settings

ALL_SAMPLES = "all-samples"  # in the config that the round loop gives `configure_train`
# The round loop picks the devices, so a stock Flower strategy must take all that it is shown.
TAKE_ALL: dict[str, Any] = {"min_train_nodes": 1, "min_evaluate_nodes": 1, "min_available_nodes": 1}


@runtime_checkable
class Stateful(Protocol):
    """A strategy that remembers more than the global arrays. The checkpoint holds its `state`."""

    state: Arrays


class BroadcastStrategy(Strategy):
    """Subclasses supply `aggregate`, a step over plain arrays.

    The round loop has already chosen the nodes, checked the replies and put them in device order.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.state: Arrays = {}
        self._sent: Arrays = {}
        self._all_samples = 0

    @abstractmethod
    def aggregate(self, server_round: int, current: Arrays, uploads: Sequence[Upload]) -> Arrays:
        """Return the next global arrays."""

    def measure(self, uploads: Sequence[Upload]) -> dict[str, float]:
        """Return the round's metrics: by default, the devices' own, weighted by their samples."""
        return mean_metrics(uploads)

    def share_of_samples(self, uploads: Sequence[Upload]) -> float:
        """Return the uploads' share of the samples of all devices, chosen this round or not."""
        count = sum(upload.count for upload in uploads)
        return count / max(self._all_samples, count)

    def summary(self) -> None:
        log(INFO, "%s, preset %s", type(self).__name__, self.settings.preset)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._sent = from_record(arrays)
        self._all_samples = int(str(config.get(ALL_SAMPLES, 0)))
        return _broadcast(MessageType.TRAIN, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        uploads = _unwrap(replies)
        if not uploads:
            return None, None
        arrays = self.aggregate(server_round, self._sent, uploads)
        return to_record(arrays), MetricRecord({**self.measure(uploads)})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return _broadcast(MessageType.EVALUATE, arrays, config, grid)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        uploads = _unwrap(replies)
        return MetricRecord({**mean_metrics(uploads)}) if uploads else None


def _broadcast(message_type: str, arrays: ArrayRecord, config: ConfigRecord, grid: Grid) -> list[Message]:
    content = RecordDict({"arrays": arrays, "config": config})
    return [Message(content, node, message_type) for node in grid.get_node_ids()]


def _unwrap(replies: Iterable[Message]) -> list[Upload]:
    uploads = []
    for reply in replies:
        if reply.has_content():
            metrics = {
                name: float(str(value)) for name, value in reply.content.metric_records["metrics"].items()
            }
            count = int(metrics.pop(NUM_EXAMPLES))
            uploads.append(Upload(from_record(reply.content.array_records["arrays"]), count, metrics))
    return uploads


def mean_metrics(uploads: Sequence[Upload]) -> dict[str, float]:
    """Average the devices' metrics, weighted by their samples."""
    counts = [upload.count for upload in uploads]
    return {
        name: float(np.average([upload.metrics[name] for upload in uploads], weights=counts))
        for name in uploads[0].metrics
    }


def weighted_mean(uploads: Sequence[Upload], name: str, weights: Sequence[float] | None = None) -> Array:
    """Average one array of the uploads, by their samples unless `weights` are given.

    The arithmetic is that of Flower's FedAvg, so equal weights give equal bits.
    """
    weights = weights or [upload.count for upload in uploads]
    total = sum(weights)
    mean = np.zeros_like(uploads[0].arrays[name])
    for upload, weight in zip(uploads, weights, strict=True):
        mean += upload.arrays[name] * (weight / total)
    return mean


def stacked(uploads: Sequence[Upload], name: str) -> Array:
    """Stack one array of the uploads along a new first axis, as float64."""
    return np.stack([upload.arrays[name] for upload in uploads], dtype=np.float64)
