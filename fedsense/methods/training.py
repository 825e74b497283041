"""A Flower Strategy and its NumPyClient as one step."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from flwr.app import Message, MessageType, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.serverapp.strategy import Strategy

from common.arrays import Arrays
from common.client import ARRAY_NAMES, SERVER_ROUND, Config, named
from common.specs import Spec
from common.steps import State, Step, Task, Total, Upload
from fedsense.aggregation.payloads import NUM_EXAMPLES
from strategies.sum_strategy import SumStrategy, added, from_record, to_record


@dataclass
class Training(Step):
    """The client fits, and the strategy's own rule updates the state from the sum."""

    strategy: Callable[[], Strategy]
    client: Callable[[Task], NumPyClient]
    sent: Spec
    returned: Callable[[int], Spec]
    diagnostics: tuple[str, ...] = ("loss",)
    sees_devices: bool = False

    def __post_init__(self) -> None:
        self.sends = f"What a round of training made of its data ({', '.join(self.returned(1))})"

    def down(self) -> Spec:
        return self.sent

    def up(self, count: int) -> Spec:
        return self.returned(count)

    def local(self, arrays: Arrays, task: Task) -> Upload:
        config: Config = {ARRAY_NAMES: " ".join(arrays), SERVER_ROUND: task.server_round}
        values, count, metrics = self.client(task).fit(list(arrays.values()), config)
        found = named(values, metrics)
        figures = {name: float(value) for name, value in metrics.items() if name != ARRAY_NAMES}
        return Upload({name: found[name] for name in self.up(1)}, count, figures)

    def update(self, state: State, total: Total) -> State:
        strategy = self.strategy()
        assert isinstance(strategy, SumStrategy)
        return state | strategy.update(
            state, replace(total, arrays=added(total.each)) if total.each else total
        )


@dataclass
class StockTraining(Training):
    """For one of Flower's own strategies, which gets each device's reply with its whole model."""

    sees_devices: bool = True

    def update(self, state: State, total: Total) -> State:
        replies = [self._reply(upload, state) for upload in total.each]
        arrays, _ = self.strategy().aggregate_train(total.server_round, replies)
        return state | from_record(arrays) if arrays else state

    def _reply(self, upload: Upload, state: State) -> Message:
        models = {
            spec.since: (
                state[spec.since] + upload.arrays[name] / spec.weight_in(upload.arrays, upload.count)
            ).astype(spec.dtype)
            for name, spec in self.up(upload.count).items()
            if spec.since
        }
        content = RecordDict(
            {"arrays": to_record(models), "metrics": MetricRecord({NUM_EXAMPLES: upload.count})}
        )
        return Message(content, 0, MessageType.TRAIN)
