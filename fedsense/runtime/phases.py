"""The kinds of message that carry a step. Server and device both look the step up here."""

from flwr.app import MessageType

from common.data.scaling import Scaling
from common.method import Method
from common.scoring import LogitScore
from common.steps import Step
from fedsense.diagnosis.steps import Comparison, Plan, Survey
from strategies.heads.calibration import Calibration

SCALE = "query.scale"
INSPECT = "query.inspect"
TRAIN = MessageType.TRAIN
FINISH = "query.calibrate"
SCORE = MessageType.EVALUATE
QUERIES = (SCALE, INSPECT, FINISH)


def steps_of(method: Method, phase: str, server_round: int, *, is_last: bool) -> list[Step]:
    """Return the steps that one kind of message stands for in a round."""
    if phase == SCALE:
        return [Scaling(method.layout, method.settings)]
    if phase == INSPECT:
        return [Survey(plan := Plan(method)), Comparison(plan)]
    if phase == TRAIN:
        return method.steps(server_round)
    if phase == SCORE:
        return [method.scoring()]
    steps = method.finishing_steps(is_last=is_last)
    if is_last and method.supervised and not method.is_personalised:
        score = method.scoring()
        return [*steps, Calibration(method, score)] if isinstance(score, LogitScore) else steps
    return steps
