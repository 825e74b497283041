"""Which steps each phase of a round has. Server and device both look a step up here."""

from common.method import Method
from common.phases import INSPECT, NAMES, REPORT, SCALE, SCORE, TRAIN
from common.scoring import LogitScore
from common.steps import Step
from fedsense.aggregation.union import TABLES
from fedsense.methods.class_names import ClassNames
from fedsense.methods.diagnosis.reports import Histograms, Verdict
from fedsense.methods.diagnosis.steps import Inspection, Survey
from fedsense.methods.forms import forms_of
from fedsense.methods.heads.postures import WithPostures, has_postures
from fedsense.model.accuracies import Accuracies
from fedsense.model.timed_score import SECONDS, Comparison, TimedScore
from fedsense.registry import over_link


def scores_by_time(method: Method) -> bool:
    """The papers score windows, and noise is calibrated to windows. A data set's windows have no timeline."""
    settings = method.settings
    is_barred = settings.preset == "paper" or not forms_of(settings).is_exact or method.is_personalised
    return settings.dataset == "recordings" and not is_barred


def steps_of(method: Method, phase: str, server_round: int, *, is_last: bool) -> list[Step]:
    """Return the steps that one kind of message stands for in a round."""
    forms = forms_of(method.settings)
    if phase == NAMES:
        return [ClassNames(table) for table in TABLES]
    if phase == SCALE:
        return forms.scaling(method)
    if phase == INSPECT:
        inspection = Inspection(method)
        return [Survey(inspection), Histograms(inspection)]
    if phase == REPORT:
        return [Verdict(Inspection(method))]
    if phase == TRAIN:
        return [over_link(step, method.settings, server_round) for step in method.steps(server_round)]
    if phase == SCORE:
        if not (is_last and forms.is_exact):
            return [method.scoring()]
        by_time = [Accuracies(TimedScore(len(method.layout.classes)), method, SECONDS), Comparison()]
        return [Accuracies(method.scoring(), method), *by_time * scores_by_time(method)]
    steps = method.finishing_steps(is_last=is_last)
    if is_last and method.supervised and not method.is_personalised:
        score = method.scoring()
        steps = [*steps, forms.calibration(method, score)] if isinstance(score, LogitScore) else steps
    if is_last and steps and forms.is_exact and has_postures(method) and not steps[-1].sees_devices:
        steps = [*steps[:-1], WithPostures(steps[-1], method)]
    return steps
