"""The steps that every method has, in their usual form or in that for noise."""

from collections.abc import Callable
from typing import NamedTuple

from common.method import Method
from common.scoring import LogitScore
from common.settings import Settings
from common.steps import Step
from fedsense.methods.heads.calibration import NoisyCalibration, calibration_for
from fedsense.methods.noisy_scaling import noisy_scaling
from fedsense.methods.scaling import Scaling


class Forms(NamedTuple):
    """Only where sums are exact can a run add to another's, or afford more scores than it needs."""

    scaling: Callable[[Method], list[Step]]
    calibration: Callable[[Method, LogitScore], Step]
    is_exact: bool


EXACT = Forms(lambda method: [Scaling(method.layout, method.settings)], calibration_for, is_exact=True)
NOISY = Forms(
    lambda method: noisy_scaling(method.layout, method.settings, method.triads),
    NoisyCalibration,
    is_exact=False,
)


def forms_of(settings: Settings) -> Forms:
    return NOISY if settings.dp_epsilon else EXACT
