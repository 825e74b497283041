"""What the held-out counts say of a model: overall, on each device, and whether they are too few."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from common.arrays import Array, Arrays
from common.device_data import class_numbers
from common.method import Method
from common.names import listing
from common.scoring import CONFUSION, KNOWN
from common.steps import State
from fedsense.model.accuracies import ACCURACIES, ERRORS, RATIOS
from fedsense.model.timed_score import COMPARISON, SECONDS, SECONDS_OFF
from fedsense.runtime import metrics
from fedsense.store.checkpoint import Checkpoint, RoundRecord, class_counts

LEAST_SAMPLES = 20
LEAST_COMPARED = 30  # seconds
LEAST_A_CLUSTER = 3  # training samples
LEAST_VOTES_A_CLUSTER = 1.5


@dataclass(frozen=True)
class Scored:
    """A finished state with any held-out counts, its entry in the round's record, and figures for the
    summary.
    """

    state: State
    record: RoundRecord
    by_device: dict[str, object] = field(default_factory=dict)
    summed: Sequence[str] = ()  # who was in the first sum of the finishing


def scorecard(
    method: Method, run: Checkpoint, scored: State, tables: Mapping[str, Arrays], *, is_last: bool
) -> Scored | None:
    """Return the scores of a state's held-out counts, if it has any. `tables` are the devices' own counts."""
    if CONFUSION not in scored or not scored[CONFUSION].any():
        return None
    mixes = class_counts(run)
    record = metrics.scores(scored[CONFUSION], np.stack(list(mixes.values())), supervised=method.supervised)
    if cause := too_little(method, run, scored, tables):
        record["too_little"] = cause
    figures = device_scores(method, scored, tables, mixes) if is_last else {}
    if ACCURACIES in scored and scored[ACCURACIES].any():
        figures["accuracy_counts"] = {
            str(at): int(scored[ACCURACIES][at]) for at in np.flatnonzero(scored[ACCURACIES])
        }
    if COMPARISON in scored and scored[COMPARISON].any():
        learnt, fresh = scored[COMPARISON].tolist()
        was_learnt = fresh[0] < min(LEAST_COMPARED, learnt[0])
        seconds, earlier, now = np.add(learnt, fresh).tolist() if was_learnt else fresh
        shares = {"earlier": earlier / seconds, "now": now / seconds}
        figures["init_model_score"] = {"seconds": round(seconds, 2), "was_learnt": was_learnt, **shares}
    return Scored(scored, record, figures | _by_time(method, scored, tables, record["accuracy"]))


def _by_time(
    method: Method, scored: State, tables: Mapping[str, Arrays], of_windows: object
) -> dict[str, object]:
    """Return the figures that a score by time adds or replaces."""
    if SECONDS not in scored or not (seconds := scored[SECONDS]).any():
        return {}
    true, accuracy = seconds.sum(axis=1), metrics.accuracy(seconds)
    off = zip(method.layout.classes, scored[SECONDS_OFF], true, strict=True)
    own = {
        device: each[SECONDS] for device, each in tables.items() if SECONDS in each and each[SECONDS].any()
    }
    return {
        **dict.fromkeys(
            ("accuracy", "final_accuracy") if method.supervised else ("named_accuracy",), accuracy
        ),
        "window_accuracy": of_windows,
        "device_accuracy": {device: metrics.accuracy(table) for device, table in own.items()},
        "seconds_scored": round(float(true.sum()), 2),
        "confusion_seconds": seconds.round(2).tolist(),
        "minutes_off": {name: round(float(error / whole), 3) for name, error, whole in off if whole},
        "minutes_range": {
            name: _usual_range(counts)
            for name, counts in zip(method.layout.classes, scored[ERRORS], strict=True)
            if counts.any()
        },
    }


def _usual_range(counts: Array) -> list[float]:
    """Return the ratios of given to true minutes between which four of five participants lay."""
    ratios = RATIOS.repeat(counts)
    return [float(np.quantile(ratios, 0.1, method="lower")), float(np.quantile(ratios, 0.9, method="higher"))]


def _right(tables: Arrays, class_of: Array) -> int:
    """Count the samples whose output stands for their class. For clusters, `unknown` is wrong."""
    table, outputs = tables.get(KNOWN, tables[CONFUSION]), np.flatnonzero(class_of >= 0)
    return int(table[class_of[outputs], outputs].sum(dtype=np.int64))


def device_scores(
    method: Method, scored: State, tables: Mapping[str, Arrays], mixes: Mapping[str, Array]
) -> dict[str, object]:
    """Return the summary's figures by names and by device. `mixes` are the devices' training label counts."""
    names, total = method.output_names(scored), scored[CONFUSION]
    tables = {device: own for device, own in tables.items() if own[CONFUSION].any()}
    figures: dict[str, object] = {}
    if any(names):
        class_of = class_numbers(tuple(name or "" for name in names), method.layout.classes)
        if not method.supervised:
            figures["named_accuracy"] = _right(scored, class_of) / int(total.sum())
            table, is_named = scored.get(KNOWN, total)[:, : len(class_of)], class_of == np.c_[: len(total)]
            hits = zip((table * is_named).sum(axis=1).tolist(), total.sum(axis=1).tolist(), strict=True)
            figures["named_recall"] = [right / count if count else None for right, count in hits]
    else:
        class_of, tables = total.argmax(axis=0), {d: {CONFUSION: own[CONFUSION]} for d, own in tables.items()}
    sizes = {device: int(own[CONFUSION].sum(dtype=np.int64)) for device, own in tables.items()}
    figures["device_accuracy"] = {
        device: _right(own, class_of) / sizes[device] for device, own in tables.items()
    }
    figures["device_evaluated"] = sizes
    if method.supervised:
        # A personal model is known only from its own device's share of the test set.
        judged = (
            {d: own[CONFUSION] for d, own in tables.items()}
            if method.is_personalised
            else dict.fromkeys(mixes, total)
        )
        own_mix = [
            metrics.worst_client_accuracy(table, mixes[device][None]) for device, table in judged.items()
        ]
        if known := [value for value in own_mix if value is not None]:
            figures["own_mix_accuracy"] = statistics.fmean(known)
    return figures


def too_little(method: Method, run: Checkpoint, scored: State, tables: Mapping[str, Arrays]) -> str | None:
    """Say why the score should not be shown, if it rests on too little."""
    total, classes = scored[CONFUSION], method.layout.classes
    present, count = [classes[row] for row in np.flatnonzero(total.any(axis=1))], int(total.sum())
    if not method.supervised:
        clusters = int(scored["clusters"].any(axis=1).sum()) if "clusters" in scored else total.shape[1]
        samples, used = run.training_samples, np.count_nonzero(total.any(axis=0))
        if samples < LEAST_A_CLUSTER * clusters or (
            len(present) > 1 and count < LEAST_VOTES_A_CLUSTER * used
        ):
            return (
                f"too little data for so many clusters: {samples:,} training and {count:,} held-out samples "
                f"for {clusters}. Record more, or lower num-clusters"
            )
    if len(present) < 2 or 2 * len(present) < len(classes):
        return f"too few classes to score: the held-out labels show only {listing(present)}"
    if count < LEAST_SAMPLES:
        return f"too few samples to score: only {count} are held out with a label. Label or hold out more"
    holders = [device for device, own in tables.items() if own[CONFUSION].any()]
    if (
        len(holders) == 1
        and len(run.profiles) > 2
        and run.profiles[holders[0]].held_out == "later"
        and not run.has_sites
    ):
        return (
            f"too few devices to score: of {len(run.profiles)}, only {holders[0]} has held-out labels. "
            "Label some time on others"
        )
    return None
