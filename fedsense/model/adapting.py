"""Fitting a model to one wearer: that wearer's windows join the sums of its head, with a large weight."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from common.arrays import Array, Arrays, blocks, unit_rows
from common.device_data import MODEL_BLOCK, UNLABELLED, in_blocks
from common.errors import FedsenseError
from common.lineage import Lineage
from common.models.heads import HEADS
from common.models.linear import NEVER, upper_half
from common.names import fold
from common.store.model_file import StoredModel
from fedsense.methods.heads import ridge
from fedsense.methods.heads.calibration import TEMPERATURE
from fedsense.methods.heads.familiarity import KINDS, kinds_in, kinds_of, public_familiarity
from fedsense.methods.heads.strangeness import USUAL
from fedsense.methods.heads.summary import sums_like
from fedsense.methods.sharing import shareable
from fedsense.model.assembly import stages_of
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.model.stages import walk
from fedsense.model.unit_watch import model_units
from fedsense.recordings import wear
from fedsense.recordings.label_book import LabelBook, label_name
from fedsense.recordings.notes import warn

MOST_WINDOWS = 3000  # of each kind; more add time and nothing else
# A window's weight as a share of all that the model was trained on, and the most for a class or for all.
LABELLED_WEIGHT, MOST_FOR_A_CLASS = 0.004, 0.2
UNLABELLED_WEIGHT, MOST_FOR_UNLABELLED = 0.001, 1.0
NEW_CLASS_WEIGHT = 2  # times the average class's or the rest's, so that it wins where it takes their place
SPILLED_SHARE, MOST_DOUBT = 0.4, 0.3
NEVER_WORN = "The sensor lay still all the time, so it was not worn. There is nothing to adapt to."
JUDGED = ("seen", "features", "doubt", "outputs", "confidence", "is_strange")
# Beyond these shares of its time, a day without labels did harm as often as good.
MOST_STRANGE, SURE_FROM, MOST_LOPSIDED = 0.2, 0.9, 0.35
LEAST_BOUT = 4  # windows
LEAST_PRESENT = 10  # windows of an activity
NEIGHBOURS, NEIGHBOURS_SAY, PASSES = 6, 0.7, 10


def require_adaptable(stored: StoredModel) -> None:
    """Refuse a model that lacks a ridge head, and say how to get one."""
    if not stored.arrays and stored.features != "none":
        raise FedsenseError(
            "An ONNX file cannot be adapted. Adapt the model that it came from, and export that."
        )
    if stored.settings.dp_epsilon:
        raise FedsenseError("A model that was trained with dp-epsilon lacks the summary that adapting needs.")
    if stored.head != "ridge" or TEMPERATURE not in stored.arrays:
        kind = "was trained without" if stored.is_classifier else "has clusters, not"
        raise FedsenseError(
            f"This {stored.settings.strategy} model {kind} the head on fixed features that adapting needs. "
            "Train again on labelled windows with strategy=pooled, or with strategy=fedrepa preset=best "
            "pooled-head=true fixed-features=true."
        )


def adapted(
    stored: StoredModel, windows: Array, labels: Iterable[object] | None = None, wearers: tuple[str, ...] = ()
) -> StoredModel:
    """Return the model for the wearer of these raw windows.

    `wearers` has their device's id, if it is known.
    """
    require_adaptable(stored)
    names, numbers = _numbered(stored.labels, labels, len(windows))
    is_kept = (numbers >= 0) | _is_worn(stored, windows)
    chosen = np.concatenate(
        [evenly(np.flatnonzero((numbers == label) & is_kept), most) for label, most in _quotas(numbers)]
    )
    if not len(chosen):
        raise FedsenseError(NEVER_WORN)
    stages = stages_of(stored)
    found = [walk(stages, block.astype(np.float32)) for block in in_blocks(windows, chosen, MODEL_BLOCK)]
    values = {name: np.concatenate([each[name] for each in found]) for name in JUDGED}
    features = values["features"]
    kinds = kinds_of(values["seen"], stored.federation, stored.triads)
    # The user vouches for a labelled window, but the model cannot label one that it does not know.
    is_used = numbers[chosen] >= 0
    known = np.flatnonzero(~is_used & (values["doubt"] < MOST_DOUBT))
    if not (is_used.any() or len(known)):
        raise FedsenseError("Every window is unlike the model's training data. Check its units and channels.")
    cause = len(known) and _why_unsure(stored, values, known, ~is_used & (kinds == 0))
    if cause and not is_used.any():
        warn(f"The model is left as it was, since {cause}. Label a little of each activity.")
        return stored
    is_used[_balanced(known, values["outputs"])] = not cause
    features, numbers = features[is_used], numbers[chosen][is_used]

    # New classes go between the old ones and the rest.
    sums, added = sums_like(stored.arrays), [len(stored.names)] * (len(names) - len(stored.names))
    # The summary's mean is rounded, which would shift each class a little.
    offsets = (
        ridge.rows_in(stored.arrays, "biases", NEVER) - ridge.Ridge.of(sums).head()[f"{ridge.HEAD}biases"]
    )
    sums |= {name: np.insert(sums[name], added, 0, axis=0) for name in ("counts", "sums")}
    total, is_labelled = float(sums["counts"].sum()), numbers >= 0
    shared, discounts = sums, -np.insert(offsets, added, 0)
    if is_labelled.any():
        sums = ridge.added(sums, _labelled_sums(features[is_labelled], numbers[is_labelled], sums), total)
        discounts += _discounts(features[is_labelled], numbers[is_labelled], shared, sums)
    if not is_labelled.all():
        terms = ridge.Ridge.of(sums)
        own = _own_labels(features[~is_labelled], terms, discounts)
        # No class may outweigh its share of the training data, however much of the day it takes.
        weights = np.minimum(
            UNLABELLED_WEIGHT, MOST_FOR_UNLABELLED * terms.shares[own] / np.bincount(own)[own]
        )
        sums = ridge.added(sums, _weighted_sums(features[~is_labelled], own, weights, len(names) + 1), total)

    layout = stored.federation.layout.model_copy(update={"classes": names})
    arrays = stored.arrays | ridge.solved(sums)
    is_taught = np.isin(range(KINDS), kinds[is_used]) | kinds_in(arrays, stored.triads)
    arrays |= public_familiarity(is_taught, stored.federation, stored.triads)
    if USUAL in arrays:
        arrays[USUAL] = np.append(arrays[USUAL], [arrays[USUAL].max()] * len(added))
    arrays[f"{ridge.HEAD}biases"] -= discounts[:-1]
    arrays[f"{ridge.REST}biases"] -= discounts[-1]
    for name in ("weights", "biases"):  # a new class may have been a part of the rest
        arrays[ridge.REST + name] -= arrays[ridge.HEAD + name][len(stored.names) :].sum(axis=0)
    lineage = stored.lineage + Lineage(devices=wearers, wearers=wearers, is_complete=bool(wearers))
    federation = replace(stored.federation, layout=layout)
    return shareable(replace(stored, federation=federation, arrays=arrays, names=names, lineage=lineage))


def _why_unsure(stored: StoredModel, values: Arrays, known: Array, is_lively: Array) -> str:
    """Say why the model's own answers on the `known` windows may teach it the wrong thing."""
    bouts = list(stored.timing.bout_seconds.values())
    window = stored.settings.window / (stored.federation.layout.sample_rate or 1)
    if bouts and np.mean(bouts) < LEAST_BOUT * window:
        return "its activities are so brief that many windows hold two"
    is_strange = values["is_strange"][is_lively]
    if is_strange.sum() > MOST_STRANGE * len(is_strange) and values["confidence"][known].mean() < SURE_FROM:
        return "much of this time is unlike what it was taught"
    usual = sums_like(stored.arrays)["counts"][:-1]
    shares = np.bincount(values["outputs"][known], minlength=len(usual)) / len(known)
    is_lopsided = abs(shares - usual / usual.sum()).sum() / 2 > MOST_LOPSIDED
    return "a few activities fill this time" * bool(is_lopsided)


def _is_worn(stored: StoredModel, windows: Array) -> Array:
    """Take the windows to follow each other."""
    layout = stored.federation.layout
    if layout.kind != "windows" or not layout.sample_rate:
        return np.ones(len(windows), bool)
    hop = stored.settings.hop / layout.sample_rate
    stillness = wear.Stillness(layout.channels, model_units(stored), hop)
    return wear.is_worn(np.concatenate([stillness.of(block) for block in in_blocks(windows)]), hop)


def _numbered(
    known: tuple[str, ...], labels: Iterable[object] | None, count: int
) -> tuple[tuple[str, ...], Array]:
    """Return the classes with any new ones last, and each window's number among them."""
    if not count:
        raise FedsenseError("There are no windows to adapt to.")
    if isinstance(labels, str):
        raise FedsenseError(f"labels must have a name for each window, as in ['{labels}'] * len(windows).")
    book, given = LabelBook(known=known), [None] * count if labels is None else list(labels)
    if len(given) != count:
        raise FedsenseError(f"There are {count} windows, but {len(given)} labels.")
    if not all(map(label_name, known)):
        raise FedsenseError(
            "A class of this model has a name that means 'no label'. Rename it, and train again."
        )
    if any(isinstance(each, int | np.integer) for each in given) and not all(
        name.isdigit() for name in known
    ):
        raise FedsenseError(f"labels must be names such as '{known[0]}', not numbers.")
    blank = () if UNKNOWN_LABEL in map(fold, known) else (UNKNOWN_LABEL,)
    numbers = [UNLABELLED if fold(str(each)) in blank else book.number(each) for each in given]
    return (*known, *book.names[len(known) :]), np.array(numbers)


def _quotas(numbers: Array) -> list[tuple[int, int]]:
    labels = np.unique(numbers).tolist()
    return [(label, MOST_WINDOWS if label < 0 else max(MOST_WINDOWS // len(labels), 1)) for label in labels]


def evenly(index: Array, most: int) -> Array:
    return index[:: max(-(-len(index) // most), 1)]


def _balanced(index: Array, guesses: Array) -> Array:
    """Thin out an activity that fills the day. Evening out would else give part of it to the others."""
    groups = [index[guesses[index] == each] for each in np.unique(guesses[index])]
    sizes = [len(group) for group in groups if len(group) >= LEAST_PRESENT] or [len(index)]
    return np.concatenate([index[:0], *(evenly(group, int(2 * np.median(sizes))) for group in groups)])


def _weighted_sums(features: Array, labels: Array, weights: Array, classes: int) -> Arrays:
    roots = np.sqrt(weights)
    rows, members = features * roots[:, None], (labels == np.arange(classes)[:, None]) * roots
    moments = (rows.T @ rows)[upper_half(rows.shape[1])]
    return {"counts": members @ roots, "sums": members @ rows, "moments": moments}


def _labelled_sums(features: Array, labels: Array, shared: Arrays) -> Arrays:
    """Sum the labelled windows, and stand-ins for the classes that have none.

    Without those, the head would learn that whatever is peculiar to this wearer means a labelled class. A
    stand-in is a shared class's mean, moved as the wearer's mean of another class has moved.
    """
    classes, is_shared = len(shared["counts"]), shared["counts"] > 0
    counts, means = (
        np.bincount(labels, minlength=classes),
        shared["sums"] / shared["counts"].clip(1e-9)[:, None],
    )
    weights = np.minimum(LABELLED_WEIGHT, MOST_FOR_A_CLASS / counts.clip(1))
    rivals = max(1 / (classes - 1), 2 * shared["counts"][-1] / shared["counts"].sum())
    weights = np.where(is_shared, weights, NEW_CLASS_WEIGHT * rivals / counts.clip(1))
    moves = [
        features[labels == each].mean(axis=0) - means[each]
        for each in np.flatnonzero(is_shared & (counts > 0))
    ]
    missing = np.flatnonzero(is_shared & (counts == 0))
    moves = moves[: MOST_WINDOWS // max(len(missing), 1)]
    stand_ins = [means[each] + move for each in missing for move in moves]
    each_weight = (weights * counts)[counts > 0].mean() / max(len(moves), 1)
    return _weighted_sums(
        np.vstack([features, *stand_ins]),
        np.append(labels, missing.repeat(len(moves))),
        np.append(weights[labels], np.full(len(stand_ins), each_weight)),
        classes,
    )


def _discounts(features: Array, labels: Array, before: Arrays, after: Arrays) -> Array:
    """Return what to take off each labelled class's logit, if some shared classes have no labels.

    Part of what a class gained also lifts it on the wearer's similar activities, which gained nothing.
    """
    is_shared, members = before["counts"] > 0, labels == np.arange(len(before["counts"]))[:, None]
    if members[:-1][is_shared[:-1]].any(axis=1).all():
        return np.zeros(len(members))
    old, new = (HEADS["ridge"](ridge.Ridge.of(sums).head(), features).T for sums in (before, after))
    gains = ((new - old) * members).sum(axis=1) / members.sum(axis=1).clip(1)
    return np.asarray(SPILLED_SHARE * gains.clip(0) * is_shared)


def _own_labels(features: Array, terms: ridge.Ridge, discounts: Array) -> Array:
    """Label a wearer's windows. Those that are alike mostly show one activity, so they share their logits."""
    first = logits = HEADS["ridge"](terms.head(), features) - discounts
    centred = (features - features.mean(axis=0)).astype(np.float32)
    whitening = np.linalg.inv(np.linalg.cholesky(terms.covariance)).astype(np.float32)
    points, count = unit_rows(centred @ whitening.T), min(NEIGHBOURS, len(features))
    near = np.concatenate(
        [
            np.argpartition(-points[rows] @ points.T, count - 1)[:, :count].copy()
            for rows in blocks(len(points), MODEL_BLOCK)
        ]
    )
    for _ in range(PASSES if len(points) > 2 * NEIGHBOURS else 0):
        logits = (1 - NEIGHBOURS_SAY) * first + NEIGHBOURS_SAY * logits[near].mean(axis=1)
    return ridge.own_labels(logits, terms.shares)
