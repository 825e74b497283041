"""FedREPA's server: prototype, trust and trust-weighted model aggregation (step 7), from sums alone."""

import numpy as np
from flwr.app import ArrayRecord
from numpy.typing import ArrayLike

from common.arrays import unit_rows
from common.steps import State, Total
from strategies.fedavg import moved
from strategies.sum_strategy import SumStrategy, to_record


class FedRepa(SumStrategy):
    """P_c = unit(sum n_kc t_kc p_kc), T_c = sum n_kc t_kc / sum n_kc, w += sum a_k (w_k - w) / sum a_k.

    A class that nobody reported keeps its values. With beta = 0, a_k is n_k, and the weights are FedAvg's.
    """

    @staticmethod
    def initial_arrays(weights: ArrayLike, num_classes: int, feature_size: int) -> ArrayRecord:
        """Return the arrays for `start`.

        `weights` is the encoder's and then the head's, as one flat vector.
        """
        prototypes, trust = (
            np.zeros((num_classes, feature_size), np.float32),
            np.zeros(num_classes, np.float32),
        )
        return to_record(
            {"weights": np.asarray(weights, np.float32), "prototypes": prototypes, "trust": trust}
        )

    def update(self, state: State, total: Total) -> State:
        sums, samples = total.arrays, max(int(total.arrays["counts"].sum()), 1)
        is_reported = np.asarray(sums["prototypes"].any(axis=1))
        trust = (sums["trust"] / np.maximum(sums["counts"], 1)).clip(0, 1)
        total.measures.update(
            trust=float(sums["trust"].sum() / samples),
            dispersion=float(sums["dispersion"][0] / samples),
            deviation=float(sums["deviation"][0] / total.devices),
        )
        return {
            "weights": moved(
                state["weights"], sums["change"] / (sums["weight"] if sums["weight"].all() else 1)
            ),
            "prototypes": np.where(
                is_reported[:, None], unit_rows(sums["prototypes"]), state["prototypes"]
            ).astype(np.float32),
            "trust": np.where(is_reported, trust, state["trust"]).astype(np.float32),
        }
