"""Scoring a saved model on labelled recordings, by the time for which `predict` would be right."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from common.arrays import Array
from common.errors import FedsenseError
from common.names import label_key, listing
from common.store.model_file import StoredModel
from common.wear import NOT_WORN
from fedsense.model.labelled import Labelled, LabelledFolder
from fedsense.model.over_time import Judge
from fedsense.model.predicting import too_short, warn, window_spans
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.model.spans import Span, merged

CONFIDENCE_BINS = 10
Evaluation = dict[str, Any]


@dataclass
class Tally:
    """Labelled seconds: by (device, label, answer), and by confidence as (all, right, confidence's sum)."""

    seconds: dict[tuple[str, int, str], float] = field(default_factory=dict)
    by_confidence: Array = field(default_factory=lambda: np.zeros((CONFIDENCE_BINS, 3)))
    labelled: float = 0.0
    windows: int = 0

    def add(self, recording: Labelled, spans: Iterable[Span], names: list[str]) -> None:
        """Lay a whole recording's answers over its labels."""
        runs = recording.stretches
        self.labelled += (
            sum(end - start for run in runs.values() for start, end, label in run if label >= 0) / 1e6
        )
        for span in spans:
            run, is_scored = runs[span.segment], False
            first = bisect_right(run, span.start, key=lambda stretch: stretch[1])
            for start, end, label in run[first : bisect_left(run, span.end, key=lambda stretch: stretch[0])]:
                if label >= 0:
                    length, is_scored = (min(end, span.end) - max(start, span.start)) / 1e6, True
                    self._count(
                        recording.device,
                        label,
                        span,
                        length,
                        label_key(names[label]) == label_key(span.own_answer[0]),
                    )
            self.windows += is_scored

    def _count(self, device: str, label: int, span: Span, length: float, is_right: bool) -> None:
        key = (device, label, span.label)
        self.seconds[key] = self.seconds.get(key, 0) + length
        own_label, confidence = span.own_answer
        if own_label != UNKNOWN_LABEL:
            place = min(int(confidence * CONFIDENCE_BINS), CONFIDENCE_BINS - 1)
            self.by_confidence[place] += length * np.array([1, is_right, confidence])


def evaluate(judge: Judge, stored: StoredModel, folder: LabelledFolder, smooth: float = 0) -> Evaluation:
    """Return the scores as JSON values. `unknown` is right only for a class that the model lacks."""
    if not any(stored.names):
        raise FedsenseError(
            "This model's clusters have no names, so no answer could be right. Name them first, with "
            "`fedsense suggest` and `fedsense name`."
        )
    tally, short = Tally(), []
    for recording in folder:
        spans = list(
            merged(window_spans(judge, stored, recording.opened, folder.settings, smooth), join=False)
        )
        tally.add(recording, spans, folder.book.names)
        short += [] if spans else [too_short(recording.opened, folder.settings)]
    if not tally.seconds:
        raise FedsenseError(
            short[0]
            if short and tally.labelled
            else "These recordings have no labels to score by. If they do, say where: label-column, "
            "label-file, or {label} in file-pattern."
        )
    for text in short:
        warn(text)
    found = _scores(tally, stored, folder.book.names)
    for text in found["warnings"]:
        warn(text)
    return found | {"smooth": smooth}


def _share(part: Array, whole: Array) -> float | None:
    return float(part.sum() / whole.sum()) if whole.any() else None


def _scores(tally: Tally, stored: StoredModel, labels: list[str]) -> Evaluation:
    known = {label_key(name): name for name in stored.names if name}
    names = [known.get(label_key(name), name) for name in labels]
    present = {names[label] for _, label, _ in tally.seconds}
    classes = [name for name in dict.fromkeys([*known.values(), *names]) if name in present]
    given = {known.get(label_key(answer), answer) for _, _, answer in tally.seconds}
    answers = list(
        dict.fromkeys([*classes, *(n for n in (*stored.labels, UNKNOWN_LABEL, NOT_WORN) if n in given)])
    )
    is_taught = np.array([label_key(name) in known for name in classes])
    is_right = np.array(
        [
            [
                label_key(a) == label_key(c) or (a in (UNKNOWN_LABEL, NOT_WORN) and label_key(c) not in known)
                for a in answers
            ]
            for c in classes
        ]
    )
    confusion, by_device = np.zeros((len(classes), len(answers))), dict[str, Array]()
    for (device, label, spelt), seconds in tally.seconds.items():
        cell = classes.index(names[label]), answers.index(known.get(label_key(spelt), spelt))
        confusion[cell] += seconds
        by_device[device] = by_device.get(device, 0) + seconds * np.array([1, is_right[cell]])
    right, actual = (confusion * is_right).sum(axis=1), confusion.sum(axis=1)
    # Classes that the model lacks share their answer, so only its time on taught ones counts against each.
    said = np.where(
        is_taught, is_right @ confusion.sum(axis=0), right + is_right @ confusion[is_taught].sum(axis=0)
    )
    f1, total = 2 * right / (actual + said), float(actual.sum())
    seconds, hits, confidence = tally.by_confidence.T
    is_calibrated = stored.is_classifier and seconds.any()
    warnings = []
    if strangers := [name for name in classes if label_key(name) not in known]:
        warnings.append(
            f"The model does not know {listing(strangers)}, so that time is right only where it says unknown."
        )
    if len(classes) < len(known) / 2 or len(classes) < 2:
        warnings.append(
            f"These labels show only {listing(classes)}, so the score says nothing of other activities."
        )
    seen = stored.lineage.known_among(by_device)
    fresh = sum((own for device, own in by_device.items() if device not in seen), np.zeros(2))
    return {
        "accuracy": float(right.sum()) / total,
        "taught_accuracy": _share(right[is_taught], actual[is_taught]),
        "other_unknown_share": _share(right[~is_taught], actual[~is_taught]),
        "other_seconds": round(float(actual[~is_taught].sum()), 3),
        "wearers_are_new": stored.lineage.are_new(by_device),
        "trained_on": seen,
        "new_wearers_accuracy": float(fresh[1] / fresh[0])
        if fresh[0] and stored.lineage.is_complete
        else None,
        "macro_f1": float(f1.mean()),
        "unknown_share": float(confusion[:, answers.index(UNKNOWN_LABEL)].sum()) / total
        if UNKNOWN_LABEL in answers
        else 0.0,
        "calibration_error": float(np.abs(hits - confidence).sum() / seconds.sum())
        if is_calibrated
        else None,
        "seconds": round(total, 3),
        "unanswered_seconds": round(max(tally.labelled - total, 0), 3),
        "windows": tally.windows,
        "device_accuracy": {device: float(own[1] / own[0]) for device, own in by_device.items()},
        "device_seconds": {device: round(float(own[0]), 3) for device, own in by_device.items()},
        "classes": classes,
        "recall": (right / actual).tolist(),
        "precision": [float(r / s) if s else None for r, s in zip(right, said, strict=True)],
        "f1": f1.tolist(),
        "answers": answers,
        "confusion": confusion.round(3).tolist(),
        "warnings": warnings,
    }
