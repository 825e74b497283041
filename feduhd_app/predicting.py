"""Applying a stored model of hypervectors and clusters."""

import numpy as np

from common.arrays import Array
from common.models.clusters import row_norms
from common.models.heads import UNKNOWN, Answers, Predictor
from common.store.model_file import StoredModel
from feduhd_app import novelty
from feduhd_app.encoder import Encoder
from feduhd_app.hypervectors import Hypervectors
from feduhd_app.options import FedUhdOptions


def hypervector_predictor(model: StoredModel) -> Predictor:
    """Return the function from feature vectors to their clusters."""
    arrays, anchor = model.arrays, FedUhdOptions.parse(model.settings.flat()).anchor
    encoder = Encoder(arrays["projection"], model.federation, anchor)

    def predict(features: Array) -> Answers:
        ids, best = Hypervectors(encoder.encode(features), arrays["clusters"].shape[1]).nearest(
            arrays["clusters"]
        )
        is_unknown = novelty.is_unknown(best, row_norms(model.federation.scaled(features)), arrays["limits"])
        return np.where(is_unknown, UNKNOWN, ids), best.clip(0, 1)

    return predict
