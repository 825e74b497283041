"""The kinds of message that carry a step. Server and device both look the step up here."""

from flwr.app import MessageType

from common.data.noisy_scaling import noisy_scaling
from common.data.scaling import Scaling
from common.method import Method
from common.scoring import LogitScore
from common.steps import Step
from fedsense.diagnosis.steps import Comparison, Plan, Survey
from strategies.heads.calibration import Calibration, NoisyCalibration

SCALE = "query.scale"
INSPECT = "query.inspect"
TRAIN = MessageType.TRAIN
FINISH = "query.calibrate"
SCORE = MessageType.EVALUATE
QUERIES = (SCALE, INSPECT, FINISH)
TITLES = {
    SCALE: "The scaling",
    INSPECT: "The inspection",
    TRAIN: "Round {}",
    FINISH: "Finishing the model after round {}",
    SCORE: "The evaluation after round {}",
}


def title_of(step: Step, phase: str, server_round: int) -> str:
    """Name a step at the start of a sentence."""
    return f"{step.title} after round {server_round}" if step.title else TITLES[phase].format(server_round)


def steps_of(method: Method, phase: str, server_round: int, *, is_last: bool) -> list[Step]:
    """Return the steps that one kind of message stands for in a round."""
    if phase == SCALE:
        if method.settings.dp_epsilon:
            return noisy_scaling(method.layout, method.settings, method.triads)
        return [Scaling(method.layout, method.settings)]
    if phase == INSPECT:
        return [Survey(plan := Plan(method)), Comparison(plan)]
    if phase == TRAIN:
        return method.steps(server_round)
    if phase == SCORE:
        return [method.scoring()]
    steps = method.finishing_steps(is_last=is_last)
    if is_last and method.supervised and not method.is_personalised:
        score, calibration = method.scoring(), NoisyCalibration if method.settings.dp_epsilon else Calibration
        return [*steps, calibration(method, score)] if isinstance(score, LogitScore) else steps
    return steps
