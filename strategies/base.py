"""The Flower Strategy that ours extend: it adds its replies up, and updates the state from their sum."""

from abc import abstractmethod
from collections.abc import Iterable
from logging import INFO

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from common.arrays import Arrays
from common.steps import State, Total, Upload

NUM_EXAMPLES = "num-examples"
DEVICES = "devices"  # in a reply that is the sum of several
ALL_SAMPLES = "all-samples"  # in the config of `configure_train`


def to_record(arrays: Arrays) -> ArrayRecord:
    """Wrap arrays for Flower."""
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def from_record(record: ArrayRecord) -> Arrays:
    """Undo `to_record`."""
    return {name: array.numpy() for name, array in record.items()}


class SumStrategy(Strategy):
    """Subclasses supply `update`. Its arrays are the whole state, so a strategy lasts for one round."""

    @abstractmethod
    def update(self, state: State, total: Total) -> State:
        """Return the next state."""

    def summary(self) -> None:
        log(INFO, type(self).__name__)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._state, self._all_samples = arrays, int(str(config.get(ALL_SAMPLES, 0)))
        content = RecordDict({"arrays": arrays, "config": config})
        return [Message(content, node, MessageType.TRAIN) for node in grid.get_node_ids()]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        uploads, devices = [], 0
        for content in (reply.content for reply in replies if reply.has_content()):
            metrics = content.metric_records["metrics"]
            uploads.append(
                Upload(from_record(content.array_records["arrays"]), int(str(metrics[NUM_EXAMPLES])))
            )
            devices += int(str(metrics.get(DEVICES, 1)))
        if not uploads:
            return None, None
        first, *rest = uploads
        sums = {
            name: sum((each.arrays[name] for each in rest), array) for name, array in first.arrays.items()
        }
        count = sum(upload.count for upload in uploads)
        total = Total(sums, count, devices, server_round, self._all_samples, tuple(uploads))
        return to_record(self.update(from_record(self._state), total)), MetricRecord({**total.measures})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []  # scoring is a step of its own

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return None
