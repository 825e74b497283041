"""The lower control: each device trains alone and is scored with its own model. Nothing is exchanged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from common.agreement import Layout
from common.arrays import Array, Arrays
from common.device_data import Split
from common.method import Method
from common.nn.supervised_client import SupervisedClient
from common.options import Overrides
from common.settings import Settings
from common.specs import Spec
from common.steps import State, Step, Task, Total, Upload
from common.store.model_file import StoredModel
from fedsense.methods.networks.supervised import NetworkScore, SupervisedMethod


class LocalOnlyMethod(SupervisedMethod):
    fixed: ClassVar[Overrides] = {"pooled-head": False}
    is_personalised = True

    @classmethod
    def idle_keys(cls, settings: Settings, layout: Layout) -> Iterator[tuple[str, tuple[str, ...]]]:
        yield from super().idle_keys(settings, layout)
        yield "strategy=local-only", ("link-noise", "packet-loss", "bit-flips")
        if settings.orientation == "fixed":
            yield "orientation=fixed", ("triads",)

    def own_model(self, task: Task) -> Arrays:
        """Return a device's weights: the shared start, until it has trained."""
        return task.state.load() or super().init()

    def init(self) -> State:
        return {}

    def continued(self, previous: StoredModel) -> State:
        return Method.continued(self, previous)

    def steps(self, server_round: int) -> list[Step]:
        return [TrainAlone(self)]

    def scoring(self) -> Step:
        return OwnScore(self, {})

    def model(self, state: State) -> StoredModel:
        return self.stored("none", {}, "none")


@dataclass
class TrainAlone(Step):
    sends = "Only how well its own model fits"
    method: LocalOnlyMethod
    diagnostics = ("loss",)

    def up(self, count: int) -> Spec:
        return {}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        client = SupervisedClient(self.method.options, self.method.build_model, task)
        upload = client.train(self.method.own_model(task))
        task.state.save(task.server_round, {"weights": client.model.export()})
        return replace(upload, arrays={})

    def update(self, state: State, total: Total) -> State:
        return state


class OwnScore(NetworkScore):
    method: LocalOnlyMethod

    def logits(self, arrays: Arrays, task: Task, split: Split) -> Array:
        return super().logits(self.method.own_model(task), task, split)
