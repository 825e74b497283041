"""The model of a finished state, with what the last steps added to the method's own."""

from dataclasses import replace

from common.bouts import mean_bouts
from common.method import Method
from common.steps import State
from common.store.model_file import StoredModel, Timing
from fedsense.methods.heads.calibration import calibration_of


def finished_model(method: Method, state: State) -> StoredModel:
    """Return it with its raw sums, as only the server may hold it."""
    model, settings, rate = method.model(state), method.settings, method.layout.sample_rate or 1
    bouts = mean_bouts(state, method.layout.classes, settings.window / rate, settings.hop / rate)
    return replace(model, arrays=model.arrays | calibration_of(state), timing=Timing(bout_seconds=bouts))
