"""FedREPA's row in the table of methods."""

from typing import ClassVar

from common.nn.supervised_method import SHARED_HELP, SupervisedMethod
from common.settings import Overrides
from common.specs import ArraySpec, CountSpec, Spec
from fedrepa_app.client import FedRepaClient
from strategies.fedrepa import FedRepa


class FedRepaMethod(SupervisedMethod):
    """Relation-preserving prototype alignment, for labelled data under label skew."""

    presets: ClassVar[dict[str, Overrides]] = {"paper": {}, "best": SHARED_HELP}
    client_class = FedRepaClient

    def _prototypes_spec(self) -> ArraySpec:
        return ArraySpec((self.output_count, self.feature_size), low=-1.001, high=1.001, is_model=True)

    def _shares_spec(self) -> ArraySpec:
        return ArraySpec((self.output_count,), low=0, high=1.001)

    def download_spec(self) -> Spec:
        return {
            "weights": self.weights_spec,
            "prototypes": self._prototypes_spec(),
            "trust": self._shares_spec(),
        }

    def upload_spec(self, count: int) -> Spec:
        return {
            "weights": self.weights_spec,
            "prototypes": self._prototypes_spec(),
            "counts": CountSpec((self.output_count,), high=count),
            "dispersion": self._shares_spec(),
            "trust": self._shares_spec(),
            "deviation": ArraySpec((1,), low=0, high=1),
        }

    def strategy(self) -> FedRepa:
        return FedRepa(self.settings)
