"""The linear head's cross-entropy and its gradients, in NumPy like the semantic losses.

With the whole objective in one place, autograd has only the encoder to go through.
"""

import numpy as np

from common.arrays import Array


def head_cross_entropy(
    features: Array, labels: Array, head: Array, offsets: Array
) -> tuple[float, Array, Array]:
    """Return the mean loss, and its gradients by the features and by `head`: flat weights, then biases."""
    classes, count = len(offsets), len(labels)
    matrix, correct = head[:-classes].reshape(classes, -1), (np.arange(count), labels)
    logits = features @ matrix.T + (head[-classes:] + offsets)
    logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
    by_logit = np.exp(logits)
    by_logit[correct] -= 1
    by_logit /= count
    by_head = np.concatenate([(by_logit.T @ features).ravel(), np.add.reduce(by_logit)])
    return -float(np.add.reduce(logits[correct])) / count, by_logit @ matrix, by_head
