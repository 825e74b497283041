"""Dealing a training set out to simulated devices. No partition retries, so each one ends."""

import numpy as np

from common.arrays import Array
from common.errors import FedsenseError
from common.randomness import generator
from common.settings import Settings

BALANCING_STEPS = 200


def partition(labels: Array, subjects: Array | None, count: int, settings: Settings) -> list[Array]:
    """Return `count` sorted index arrays, none empty, that hold each sample once."""
    if count > len(labels):
        raise FedsenseError(f"{len(labels)} training samples cannot fill {count} clients. Lower num-clients.")
    rng = generator(settings.seed, "partition")
    if settings.partition == "subject":
        owners = _by_subject(subjects, count)
    elif settings.partition == "iid":
        owners = rng.permutation(len(labels)) % count
    else:
        balanced = settings.partition == "balanced-dirichlet"
        owners = _by_dirichlet(labels, count, settings.alpha, rng, balanced=balanced)
    return group_by_owner(_leave_none_empty(owners, count, rng), count)


def group_by_owner(owners: Array, count: int) -> list[Array]:
    """Return the indices of each owner's samples."""
    ends = np.bincount(owners, minlength=count).cumsum()
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])


def _by_subject(subjects: Array | None, count: int) -> Array:
    if subjects is None:
        raise FedsenseError(
            "partition=subject needs subject ids, and this data has none. Choose another "
            "partition, or add subject_train to the .npz file."
        )
    people, numbers = np.unique(subjects, return_inverse=True)
    if count > len(people):
        raise FedsenseError(
            f"partition=subject has {len(people)} subjects for {count} clients. "
            f"Set num-clients={len(people)} or fewer."
        )
    return np.asarray(numbers % count)


def _by_dirichlet(
    labels: Array, count: int, alpha: float, rng: np.random.Generator, *, balanced: bool
) -> Array:
    """Split each class over the clients in shares drawn from Dirichlet(alpha)."""
    classes, sizes = np.unique(labels, return_counts=True)
    shares = rng.dirichlet(np.full(count, alpha), size=len(classes))
    if balanced:
        shares = _towards_equal_clients(shares, sizes)
    owners = np.empty(len(labels), dtype=np.int64)
    for label, size, row in zip(classes, sizes, shares, strict=True):
        cuts = np.rint(row.cumsum()[:-1] * size)
        members = rng.permutation(np.flatnonzero(labels == label))
        owners[members] = np.searchsorted(cuts, np.arange(size), side="right")
    return owners


def _towards_equal_clients(shares: Array, class_sizes: Array) -> Array:
    """Rescale (class, client) shares in turn to equal client sizes and to whole classes."""
    shares = shares + 1e-30
    for _ in range(BALANCING_STEPS):
        shares = shares / (class_sizes @ shares)
        shares = shares / shares.sum(axis=1, keepdims=True)
    return shares


def _leave_none_empty(owners: Array, count: int, rng: np.random.Generator) -> Array:
    """Give each empty client one sample of the largest."""
    sizes = np.bincount(owners, minlength=count)
    for client in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        owners[rng.choice(np.flatnonzero(owners == largest))] = client
        sizes[largest] -= 1
    return owners
