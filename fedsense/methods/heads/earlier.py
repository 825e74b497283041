"""What a solved head takes over from `init-model`: its sums, or the classes that no device has now."""

import numpy as np

from common.arrays import Arrays
from common.device_data import class_numbers
from common.models.linear import symmetric, upper_half
from common.steps import State
from common.store.model_file import StoredModel
from fedsense.methods.heads import ridge
from fedsense.methods.heads.summary import sums_like

# Before the names of sums in a state: those of the model that the run began with, and all that had labels.
EARLIER, LABELLED = "earlier-", "labelled-"
KEPT_COUNTS, KEPT_MEANS = "kept-class-counts", "kept-class-means"
RECEIPTS = "receipts"  # beside a model's sums: by device, the receipt of its windows in them, as JSON


def labelled_sums(arrays: Arrays) -> Arrays:
    """Return the sums of a model's classes, or the nearest that it has to them."""
    if f"{LABELLED}counts" in arrays:
        return {name: arrays[LABELLED + name] for name in ridge.SUMS}
    return ridge.without_rest(sums_like(arrays))


def kept_classes(previous: StoredModel, classes: tuple[str, ...], size: int) -> State:
    """Return each class's earlier count, and its mean of the last `size` features."""
    earlier, rows = labelled_sums(previous.arrays), class_numbers(previous.federation.layout.classes, classes)
    counts, sums = np.zeros(len(classes)), np.zeros((len(classes), size))
    counts[rows[rows >= 0]] = earlier["counts"][rows >= 0]
    sums[rows[rows >= 0]] = earlier["sums"][rows >= 0, -size:]
    return {KEPT_COUNTS: counts, KEPT_MEANS: sums / counts.clip(1e-9)[:, None]}


def with_kept_classes(sums: Arrays, state: State) -> Arrays:
    """Give a kept class that has no window today its earlier mean, and the scatter of the others.

    A network's features have changed since, so its mean of those is estimated from its fixed ones.
    """
    counts, by_class, moments = (sums[name].astype(np.float64) for name in ridge.SUMS)
    if not (counts.any() and (kept := state.get(KEPT_COUNTS, 0) * (counts == 0)).any()):
        return sums
    means, size, total = state[KEPT_MEANS], by_class.shape[1], counts.sum()
    if changed := size - means.shape[1]:
        mean = by_class.sum(axis=0) / total
        covariance = symmetric(moments / total, size) - np.outer(mean, mean)
        slopes = np.linalg.solve(
            ridge.with_ridge(covariance[changed:, changed:]), covariance[changed:, :changed]
        )
        means = np.hstack([mean[:changed] + (means - mean[changed:]) @ slopes, means])
    roots, upper = by_class / np.sqrt(counts.clip(1e-9))[:, None], upper_half(size)
    scatter = (moments - (roots.T @ roots)[upper]) * kept.sum() / total
    own = kept[:, None] * means
    return ridge.added(sums, {"counts": kept, "sums": own, "moments": scatter + (own.T @ means)[upper]})
