"""The kinds of message that carry a step. Server and device both look the step up here."""

from flwr.app import MessageType

from common.data.scaling import Scaling
from common.method import Method
from common.steps import Step

SCALE = "query.scale"
TRAIN = MessageType.TRAIN
FINISH = "query.calibrate"
SCORE = MessageType.EVALUATE


def steps_of(method: Method, phase: str, server_round: int, *, is_last: bool) -> list[Step]:
    """Return the steps that one kind of message stands for in a round."""
    if phase == SCALE:
        return [Scaling(method.layout, method.settings)]
    if phase == TRAIN:
        return method.steps(server_round)
    return method.finishing_steps(is_last=is_last) if phase == FINISH else [method.scoring()]
