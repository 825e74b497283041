"""The Flower NumPyClient that ours extend."""

from abc import abstractmethod

from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from common.arrays import Arrays
from common.steps import Task, Upload

Config = dict[str, Scalar]


class NamedClient(NumPyClient):
    """Flower passes arrays by position. The config gives their names, so that a subclass sees only those."""

    def __init__(self, task: Task) -> None:
        self.task = task

    @abstractmethod
    def train(self, arrays: Arrays) -> Upload:
        """Do a round's local work."""

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        upload = self.train(dict(zip(str(config["down"]).split(), parameters, strict=True)))
        return (
            [upload.arrays[name] for name in str(config["up"]).split()],
            upload.count,
            {**upload.diagnostics},
        )
