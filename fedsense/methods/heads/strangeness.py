"""How far a window's features lie from the training data's, under the covariance in a model's summary."""

import numpy as np

from common.arrays import Array, Arrays
from common.models.xp import like, namespace
from fedsense.methods.heads import ridge
from fedsense.methods.heads.summary import summarised

USUAL = "usual-strangeness"  # each class's mean, on its own training windows
# A new wearer's windows lie further out than those that were trained on, but seldom by this much.
MARGIN = 1.4


def unmixing(loadings: Array) -> Array:
    """Return the triangle U for which the inverse of I + L'L is I - (UL)'(UL), by Woodbury's identity."""
    return np.tril(np.linalg.inv(np.linalg.cholesky(np.eye(len(loadings)) + loadings @ loadings.T)))


class Strangeness:
    """The logarithm of the squared Mahalanobis distance from the mean."""

    def __init__(self, arrays: Arrays) -> None:
        self._mean, spreads, directions, own_variances = summarised(arrays)
        sizes = np.sqrt(own_variances + ridge.STRENGTH)
        loadings, self._scale = directions / sizes, 1 / (spreads * sizes)
        self._explained = (unmixing(loadings) @ loadings).T

    def of(self, features: Array) -> Array:
        xp = namespace(features)
        gaps = (features - like(features, self._mean)) * like(features, self._scale)
        explained = gaps @ like(features, self._explained)
        squared = xp.sum(gaps * gaps, axis=1) - xp.sum(explained * explained, axis=1)
        result: Array = xp.log(xp.abs(squared) + 1)
        return result
