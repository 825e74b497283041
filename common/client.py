"""The Flower NumPyClient that ours extend."""

from abc import abstractmethod
from dataclasses import replace

from flwr.app import Array, ArrayRecord, RecordDict
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from common.arrays import Arrays
from common.steps import Task, Upload

Config = dict[str, Scalar]
# Flower passes a NumPyClient's arrays by position, so their names go beside them, in both directions.
ARRAY_NAMES, SERVER_ROUND = "array-names", "server-round"


def named(parameters: NDArrays, config: Config) -> Arrays:
    """Give arrays the names that came with them."""
    return dict(zip(str(config[ARRAY_NAMES]).split(), parameters, strict=True))


class NamedClient(NumPyClient):
    """A subclass sees its arrays by name."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def train(self, arrays: Arrays) -> Upload:
        """Do a round's local work."""

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        self.task = replace(self.task, server_round=int(config[SERVER_ROUND]))
        upload = self.train(named(parameters, config))
        return (
            [*upload.arrays.values()],
            upload.count,
            {**upload.diagnostics, ARRAY_NAMES: " ".join(upload.arrays)},
        )


class ContextState:
    """A client's memory in Flower's `context.state`, for an app that is not ours."""

    def __init__(self, records: RecordDict | None) -> None:
        self._records = RecordDict() if records is None else records

    def load(self) -> Arrays:
        return {
            name: array.numpy() for name, array in self._records.array_records.get("fedsense", {}).items()
        }

    def save(self, server_round: int, state: Arrays) -> None:
        self._records["fedsense"] = ArrayRecord({name: Array(array) for name, array in state.items()})
