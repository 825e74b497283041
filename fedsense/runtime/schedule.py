"""Which steps each phase of a round has. Server and device both look a step up here."""

from common.method import Method
from common.phases import INSPECT, REPORT, SCALE, SCORE, TRAIN
from common.scoring import LogitScore
from common.steps import Step
from fedsense.methods.diagnosis.reports import Histograms, OwnAccuracy, Verdict
from fedsense.methods.diagnosis.steps import Comparison, Inspection, Survey
from fedsense.methods.heads.calibration import calibration_for
from fedsense.methods.noisy_scaling import noisy_scaling
from fedsense.methods.scaling import Scaling
from fedsense.model.timed_score import SECONDS, TimedScore


def scores_by_time(method: Method) -> bool:
    """The papers score windows, and noise is calibrated to windows. A data set's windows have no timeline."""
    settings = method.settings
    is_barred = settings.preset == "paper" or settings.dp_epsilon or method.is_personalised
    return settings.dataset == "recordings" and not is_barred


def steps_of(method: Method, phase: str, server_round: int, *, is_last: bool) -> list[Step]:
    """Return the steps that one kind of message stands for in a round."""
    if phase == SCALE:
        if method.settings.dp_epsilon:
            return noisy_scaling(method.layout, method.settings, method.triads)
        return [Scaling(method.layout, method.settings)]
    if phase == INSPECT:
        comparison = Histograms if method.settings.secure_sum else Comparison
        return [Survey(inspection := Inspection(method)), comparison(inspection)]
    if phase == REPORT:
        if is_last and scores_by_time(method):
            return [OwnAccuracy(TimedScore(len(method.layout.classes)), SECONDS)]
        return [OwnAccuracy(method.scoring()) if is_last else Verdict(Inspection(method))]
    if phase == TRAIN:
        return method.steps(server_round)
    if phase == SCORE:
        return [method.scoring(), *[TimedScore(len(method.layout.classes))] * scores_by_time(method)]
    steps = method.finishing_steps(is_last=is_last)
    if is_last and method.supervised and not method.is_personalised:
        score = method.scoring()
        return [*steps, calibration_for(method, score)] if isinstance(score, LogitScore) else steps
    return steps
