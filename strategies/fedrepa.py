"""FedREPA's server: prototype, trust and trust-weighted model aggregation (step 7)."""

from collections.abc import Sequence

import numpy as np

from common.arrays import Array, Arrays, unit_rows
from common.payloads import Upload
from strategies.base import BroadcastStrategy, stacked, weighted_mean


def aggregate_prototypes(
    prototypes: Array, counts: Array, trust: Array, previous_prototypes: Array, previous_trust: Array
) -> tuple[Array, Array]:
    """Return P_c = unit(sum_k n_kc t_kc p_kc) and T_c = sum_k n_kc t_kc / sum_k n_kc.

    `prototypes` is (devices, classes, size); `counts` and `trust` are (devices, classes).
    A class that nobody reported keeps its values.
    """
    weights = counts * trust
    summed = np.einsum("kc,kcd->cd", weights, prototypes)
    reported = summed.any(axis=1)
    new_trust = weights.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    return (
        np.where(reported[:, None], unit_rows(summed), previous_prototypes).astype(np.float32),
        np.where(reported, new_trust, previous_trust).astype(np.float32),
    )


def model_weights(sizes: Array, counts: Array, trust: Array, deviation: Array, beta: float) -> Array:
    """Return a_k, proportional to n_k * exp(beta * (t_k - dev_k)), t_k being count-weighted trust."""
    mean_trust = (counts * trust).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    exponents = beta * (mean_trust - deviation)
    return np.asarray(sizes * np.exp(exponents - exponents.max()))


class FedRepa(BroadcastStrategy):
    """Weighs each device by how far its prototypes can be trusted. With beta = 0 it is FedAvg."""

    def aggregate(self, server_round: int, current: Arrays, uploads: Sequence[Upload]) -> Arrays:
        counts, trust = stacked(uploads, "counts"), stacked(uploads, "trust")
        prototypes, class_trust = aggregate_prototypes(
            stacked(uploads, "prototypes"), counts, trust, current["prototypes"], current["trust"]
        )
        weights = weighted_mean(uploads, "weights", self._model_weights(uploads).tolist())
        return {"weights": weights, "prototypes": prototypes, "trust": class_trust}

    def measure(self, uploads: Sequence[Upload]) -> dict[str, float]:
        counts = stacked(uploads, "counts")
        total = max(counts.sum(), 1)
        return super().measure(uploads) | {
            "trust": float((counts * stacked(uploads, "trust")).sum() / total),
            "dispersion": float((counts * stacked(uploads, "dispersion")).sum() / total),
            "deviation": float(stacked(uploads, "deviation").mean()),
        }

    def _model_weights(self, uploads: Sequence[Upload]) -> Array:
        settings = self.settings
        return model_weights(
            np.array([upload.count for upload in uploads]),
            stacked(uploads, "counts"),
            stacked(uploads, "trust"),
            settings.deviation_scale * stacked(uploads, "deviation")[:, 0],
            settings.beta if settings.trust_aggregation else 0.0,
        )
