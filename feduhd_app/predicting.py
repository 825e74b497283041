"""Applying a stored model of hypervectors and clusters."""

import numpy as np

from common.arrays import Array
from common.models.clusters import row_norms
from common.models.heads import COSINE_SHARPNESS, Answers, Predictor, answers, or_unknown
from common.models.xp import lengths, like, namespace, wide
from common.store.model_file import StoredModel
from feduhd_app import novelty
from feduhd_app.encoded import LENGTHS
from feduhd_app.encoder import Encoder
from feduhd_app.options import FedUhdOptions


def hypervector_predictor(model: StoredModel) -> Predictor:
    """Return the function from feature vectors to their clusters."""
    arrays, anchor = model.arrays, FedUhdOptions.parse(model.settings.flat()).anchor
    encoder, clusters = Encoder(arrays["projection"], model.federation, anchor, arrays), arrays["clusters"]
    norms, columns = arrays.get(LENGTHS, row_norms(clusters)), clusters.T.astype(np.float64)

    def predict(features: Array) -> Answers:
        signs = 2 * wide(encoder.bits(features)) - 1
        # The products are exact, and dividing last keeps ties as they fall in training.
        projections = signs @ like(signs, columns) / like(signs, np.where(norms > 0, norms, 1))
        cosines = projections / clusters.shape[1] ** 0.5 - like(signs, 1e3 * (norms == 0))
        found = answers(COSINE_SHARPNESS * cosines, "cosines")
        best = namespace(cosines).max(cosines, axis=1)
        return or_unknown(
            found,
            novelty.is_unknown(best, lengths(model.federation.scaled(features))[:, 0], arrays["limits"]),
        )

    return predict
