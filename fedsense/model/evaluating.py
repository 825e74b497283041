"""Scoring a saved model on labelled recordings, by the time for which `predict` would be right."""

from typing import Any

import numpy as np

from common.arrays import Array
from common.errors import FedsenseError
from common.names import label_key, listing
from common.store.model_file import StoredModel
from fedsense.model.answering import Answerer
from fedsense.model.model import Model
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.model.timed_score import Tally, tally_of
from fedsense.recordings.notes import warn
from fedsense.recordings.study import Study
from fedsense.recordings.timeline import timeline_of

Evaluation = dict[str, Any]


def evaluate(model: Model, study: Study, smooth: float = 0) -> Evaluation:
    """Return the scores as JSON values. `unknown` is right only for a class that the model lacks."""
    stored = model._stored
    if not any(stored.names):
        raise FedsenseError(
            "This model's clusters have no names, so no answer could be right. Name them first, with "
            "`fedsense review`."
        )
    settings = study.settings
    answerer = Answerer(model.judge, stored, settings, smooth)
    tallies = {}
    labelled = 0.0
    for person, signal in study.signals(needs_labels=True):
        timeline = timeline_of(signal, settings.window, settings.hop, or_guesses=True)
        tallies[person] = tally_of(timeline, answerer, signal.index.rate, signal.name)
        truths = signal.index.seconds(signal.index.truths >= 0)
        labelled += truths or signal.index.seconds(signal.index.labels >= 0)
        if tallies[person].seconds and not truths:
            warn(f"All labels of {person} were chosen or suggested by a model, so this score means little.")
    tallies = {person: tally for person, tally in tallies.items() if tally.seconds}
    if not tallies:
        raise FedsenseError(
            "These recordings have no labels to score by. If they do, say where: label-column, "
            "label-file, or {label} in file-pattern."
        )
    are_new = {str(person): model._learnt_from.is_new(person) for person in tallies}
    found = _scores({str(person): tally for person, tally in tallies.items()}, stored, are_new)
    for text in found["warnings"]:
        warn(text)
    return found | {"unanswered_seconds": round(max(labelled - found["seconds"], 0), 3), "smooth": smooth}


def _share(part: Array, whole: Array) -> float | None:
    return float(part.sum() / whole.sum()) if whole.any() else None


def _scores(tallies: dict[str, Tally], stored: StoredModel, are_new: dict[str, bool | None]) -> Evaluation:
    known = {label_key(name): name for name in stored.names if name}
    spellings = dict(known)

    def spelt(name: str) -> str:
        return spellings.setdefault(label_key(name), name)

    cells = [
        (device, spelt(label), spelt(answer), seconds)
        for device, tally in tallies.items()
        for (label, answer), seconds in tally.seconds.items()
    ]
    classes = [name for name in spellings.values() if any(cell[1] == name for cell in cells)]
    given = [
        name for name in (*stored.labels, UNKNOWN_LABEL) if any(cell[2] == spelt(name) for cell in cells)
    ]
    answers = list(dict.fromkeys([*classes, *map(spelt, given)]))
    is_taught = np.array([label_key(name) in known for name in classes])
    is_unknown = np.array(answers) == spelt(UNKNOWN_LABEL)
    is_right = (np.c_[classes] == answers) | (~is_taught[:, None] & is_unknown)
    confusion = np.zeros(is_right.shape)
    by_device = {device: np.zeros(2) for device in tallies}
    for device, label, answer, length in cells:
        cell = (classes.index(label), answers.index(answer))
        confusion[cell] += length
        by_device[device] += length * np.array([1, is_right[cell]])
    right = (confusion * is_right).sum(axis=1)
    actual = confusion.sum(axis=1)
    # Classes that the model lacks share their answer, so only its time on taught ones counts against each.
    said = np.where(
        is_taught, is_right @ confusion.sum(axis=0), right + is_right @ confusion[is_taught].sum(axis=0)
    )
    f1 = 2 * right / (actual + said)
    total = float(actual.sum())
    seconds, hits, confidence = np.sum([tally.by_confidence for tally in tallies.values()], axis=0).T
    is_calibrated = stored.is_classifier and seconds.any()
    warnings = []
    strangers = [name for name in classes if label_key(name) not in known]
    if strangers:
        warnings.append(
            f"The model does not know {listing(strangers)}, so that time is right only where it says unknown."
        )
    if len(classes) < len(known) / 2 or len(classes) < 2:
        warnings.append(
            f"These labels show only {listing(classes)}, so the score says nothing of other activities."
        )
    seen = [person for person, is_new in are_new.items() if is_new is False]
    fresh = sum((own for person, own in by_device.items() if are_new[person]), np.zeros(2))
    return {
        "accuracy": float(right.sum()) / total,
        "taught_accuracy": _share(right[is_taught], actual[is_taught]),
        "other_unknown_share": _share(right[~is_taught], actual[~is_taught]),
        "other_seconds": round(float(actual[~is_taught].sum()), 3),
        "wearers_are_new": False if seen else all(are_new.values()) or None,
        "trained_on": seen,
        "new_wearers_accuracy": float(fresh[1] / fresh[0]) if fresh[0] else None,
        "macro_f1": float(f1.mean()),
        "unknown_share": float(confusion[:, is_unknown].sum()) / total,
        "calibration_error": float(np.abs(hits - confidence).sum() / seconds.sum())
        if is_calibrated
        else None,
        "seconds": round(total, 3),
        "windows": sum(tally.windows for tally in tallies.values()),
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
