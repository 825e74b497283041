"""The lower control: each device trains alone and is scored with its own model. Nothing is exchanged."""

from collections.abc import Sequence
from typing import ClassVar

from flwr.common import NDArrays

from common.arrays import Arrays
from common.errors import FedsenseError
from common.method import Predictor, Task
from common.nn.supervised_client import SupervisedClient
from common.nn.supervised_method import SupervisedMethod
from common.nn.training import Config
from common.payloads import Upload
from common.settings import Overrides
from common.specs import Spec
from strategies.base import BroadcastStrategy


class LocalOnlyClient(SupervisedClient):
    first_weights: NDArrays

    def _own_weights(self) -> NDArrays:
        return list(self.task.state.load().values()) or self.first_weights

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        (weights,), count, metrics = super().fit(self._own_weights(), config)
        self.task.state.save(self.task.server_round, {"weights": weights})
        return [], count, metrics

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        return super().evaluate(self._own_weights(), config)


class NoAggregation(BroadcastStrategy):
    def aggregate(self, server_round: int, current: Arrays, uploads: Sequence[Upload]) -> Arrays:
        return {}


class LocalOnlyMethod(SupervisedMethod):
    fixed: ClassVar[Overrides] = {"pooled-head": False}

    def initial_arrays(self) -> Arrays:
        return {}

    def download_spec(self) -> Spec:
        return {}

    evaluation_spec = download_spec

    def upload_spec(self, count: int) -> Spec:
        return {}

    def strategy(self) -> NoAggregation:
        return NoAggregation(self.settings)

    def client(self, task: Task) -> LocalOnlyClient:
        client = LocalOnlyClient(task, self.output_count)
        client.first_weights = [super().initial_arrays()["weights"]]
        return client

    def release(self, arrays: Arrays, calibration: Sequence[Arrays]) -> Arrays:
        return {}

    def predictor(self, model: Arrays) -> Predictor:
        raise FedsenseError("local-only is a control, and has no global model to predict with.")
