"""A Flower Strategy and its NumPyClient as one step."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from flwr.app import ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from common.arrays import Arrays
from common.specs import Spec
from common.steps import State, Step, Task, Total, Upload
from strategies.base import ALL_SAMPLES, DEVICES, NUM_EXAMPLES, from_record, to_record

# The round loop picks the devices, so a stock Flower strategy must not wait for any.
NO_SAMPLING: dict[str, Any] = {"min_train_nodes": 0, "min_evaluate_nodes": 0, "min_available_nodes": 0}


class NodeList(Grid):
    """A grid that can only list its nodes."""

    def __init__(self, nodes: Iterable[int] = ()) -> None:
        self._nodes = list(nodes)

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("Only the round loop sends messages.")

    set_run = create_message = push_messages = pull_messages = send_and_receive = _refuse

    @property
    def run(self) -> NoReturn:
        self._refuse()


@dataclass
class Training(Step):
    """The client fits. The strategy gets the sum as its one reply, as it would behind a secure sum."""

    strategy: Callable[[], Strategy]
    client: Callable[[Task], NumPyClient]
    sent: Spec
    returned: Callable[[int], Spec]
    diagnostics: tuple[str, ...] = ("loss",)
    sees_devices: bool = False

    def down(self) -> Spec:
        return self.sent

    def up(self, count: int) -> Spec:
        return self.returned(count)

    def local(self, arrays: Arrays, task: Task) -> Upload:
        names = list(self.up(1))
        config = {"down": " ".join(arrays), "up": " ".join(names)}
        values, count, metrics = self.client(task).fit(list(arrays.values()), {**config})
        return Upload(dict(zip(names, values, strict=True)), count, {k: float(v) for k, v in metrics.items()})

    def update(self, state: State, total: Total) -> State:
        strategy, config = self.strategy(), ConfigRecord({ALL_SAMPLES: total.all_count})
        strategy.configure_train(total.server_round, to_record(state), config, NodeList())
        uploads = total.each or (Upload(total.arrays, total.count),)
        replies = [_reply(self._shown(upload, state), total.devices // len(uploads)) for upload in uploads]
        arrays, measures = strategy.aggregate_train(total.server_round, replies)
        total.measures.update(
            {k: v for k, v in (measures or {}).items() if k != DEVICES and not isinstance(v, list)}
        )
        return state | from_record(arrays) if arrays else state

    def _shown(self, upload: Upload, state: State) -> Upload:
        return upload


@dataclass
class StockTraining(Training):
    """For one of Flower's own strategies, which gets its list of replies, each a device's whole model."""

    sees_devices: bool = True

    def _shown(self, upload: Upload, state: State) -> Upload:
        models = {
            spec.since: (
                state[spec.since] + upload.arrays[name] / spec.weight_in(upload.arrays, upload.count)
            ).astype(spec.dtype)
            for name, spec in self.up(upload.count).items()
            if spec.since
        }
        return replace(upload, arrays=models)


def _reply(upload: Upload, devices: int) -> Message:
    metrics = MetricRecord({NUM_EXAMPLES: upload.count, DEVICES: devices})
    return Message(RecordDict({"arrays": to_record(upload.arrays), "metrics": metrics}), 0, MessageType.TRAIN)
