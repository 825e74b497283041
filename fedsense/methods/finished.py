"""The model of a finished state, with what the last steps added to the method's own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from common.bouts import mean_bouts
from common.method import Method
from common.steps import State
from common.store.model_file import StoredModel, Timing
from fedsense.methods.heads.calibration import calibration_of

LEAST_MISTAKEN = 0.02  # of an activity's time


def finished_model(method: Method, state: State) -> StoredModel:
    """Return it with its raw sums, as only the server may hold it."""
    model, settings, rate = method.model(state), method.settings, method.layout.sample_rate or 1
    bouts = mean_bouts(state, method.layout.classes, settings.window / rate, settings.hop / rate)
    return replace(model, arrays=model.arrays | calibration_of(state), timing=Timing(bout_seconds=bouts))


def with_errors(timing: Timing, summary: Mapping[str, Any]) -> Timing:
    """Add how far a run's scored participants' minutes were off, and what each activity was taken for."""
    taken_for = {}
    answers = [*summary["classes"], "unknown"]
    for number, row in enumerate(summary.get("confusion_seconds", ())):
        mistakes = [seconds * (at != number) for at, seconds in enumerate(row)]
        if max(mistakes) > LEAST_MISTAKEN * sum(row):
            taken_for[answers[number]] = answers[mistakes.index(max(mistakes))]
    errors = {key: summary.get(key, {}) for key in ("minutes_off", "minutes_range")}
    return Timing(
        bout_seconds=timing.bout_seconds,
        taken_for=taken_for,
        wearers_were_new=summary["wearers_are_new"],
        **errors,
    )
