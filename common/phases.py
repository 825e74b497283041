"""The phases of a run. Each is the Flower message type that carries its steps."""

from common.steps import Step

NAMES = "query.names"
SCALE = "query.scale"
INSPECT = "query.inspect"
TRAIN = "train"
FINISH = "query.calibrate"
SCORE = "evaluate"
REPORT = "query.report"  # never masked: a device's verdict on its own data
TABLE = "query.table"
QUERIES = (NAMES, SCALE, INSPECT, FINISH, REPORT, TABLE)
TITLES = {
    NAMES: "Gathering the classes",
    SCALE: "The scaling",
    INSPECT: "The inspection",
    TRAIN: "Round {}",
    FINISH: "Finishing the model after round {}",
    REPORT: "The devices' reports",
    TABLE: "The table",
    SCORE: "The evaluation after round {}",
}


def title_of(step: Step, phase: str, server_round: int) -> str:
    """Name a step at the start of a sentence."""
    return f"{step.title} after round {server_round}" if step.title else TITLES[phase].format(server_round)
