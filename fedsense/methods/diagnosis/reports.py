"""Each participant's data is judged on its own device, from the sums. Only the outcome is reported."""

import logging

import numpy as np

from common.arrays import Array, Arrays
from common.specs import ArraySpec, Spec
from common.steps import State, Task, Total, Upload
from fedsense.methods.diagnosis.labels import OfLabels
from fedsense.methods.diagnosis.steps import Survey, measures_of
from fedsense.methods.diagnosis.verdicts import CAUSES, LEAST_COMPARED, LEAST_JUDGED, Finding, own_verdict

# The bins' middles, for each measure.
BINS = {"flat": np.linspace(0, 1, 41), "sizes": np.linspace(-8, 8, 161), "of-labels": np.linspace(0, 2, 101)}
MOSTLY_STUCK = 0.5


class Histograms(Survey):
    """Sums, for each measure, how many participants lie in each bin. That gives the medians."""

    sends = "Counts of how many participants lie how far from the others, in their sensors and their labels"

    def down(self) -> Spec:
        return self.inspection.sums_spec(2**53)

    def _sizes(self) -> dict[str, int]:
        inspection = self.inspection
        return {
            "flat": len(inspection.channels),
            "sizes": 2 * len(inspection.sensors),
            "of-labels": len(OfLabels._fields),
        }

    def up(self, count: int) -> Spec:
        return {
            f"bins-{name}": ArraySpec((size, len(BINS[name])), "int", 0, 1)
            for name, size in self._sizes().items()
        }

    def local(self, arrays: Arrays, task: Task) -> Upload:
        own = measures_of(self.inspection, arrays, task)
        bins = {
            name: np.eye(len(BINS[name]), dtype=np.int8)[abs(a[:, None] - BINS[name]).argmin(axis=1)]
            for name, a in own.arrays.items()
        }
        bins["of-labels"] *= bool(own.arrays["of-labels"][0] >= LEAST_JUDGED)
        return Upload({f"bins-{name}": array for name, array in bins.items()}, own.count)

    def update(self, state: State, total: Total) -> State:
        usual = {f"usual-{name}": _medians(total.arrays[f"bins-{name}"], BINS[name]) for name in BINS}
        return (
            state
            | usual
            | {"judged": np.array([total.arrays[f"bins-{name}"][0].sum() for name in ("flat", "of-labels")])}
        )


def _medians(counts: Array, middles: Array) -> Array:
    below = counts.cumsum(axis=1)
    half = counts.sum(axis=1, keepdims=True) / 2
    return np.asarray((middles[(below >= half).argmax(axis=1)] + middles[(below > half).argmax(axis=1)]) / 2)


class Verdict(Histograms):
    """`causes` counts participants by their place in CAUSES, and by whether the case is plain."""

    sends = "Whether its data seems faulty, and in which of four ways"

    def down(self) -> Spec:
        usual = {f"usual-{name}": ArraySpec((size,), "float64") for name, size in self._sizes().items()}
        return super().down() | usual | {"judged": ArraySpec((2,), "int")}

    def up(self, count: int) -> Spec:
        return {"causes": ArraySpec((len(CAUSES), 2), "int", 0, 1)}

    def local(self, arrays: Arrays, task: Task) -> Upload:
        data = task.data
        found = Finding()
        if data.stuck_share > MOSTLY_STUCK:
            found = Finding(1, True, f"it repeats one row in {data.stuck_share:.0%} of its time")
        elif max(len(data.train), len(data.test)) >= task.settings.min_count:
            compared, judged = arrays["judged"] >= LEAST_COMPARED
            usual = {name: arrays[f"usual-{name}"] for name in BINS}
            own = measures_of(self.inspection, arrays, task).arrays
            typical = OfLabels(*usual["of-labels"].tolist()) if judged else None
            found = own_verdict(self.inspection, own, usual if compared else None, typical)
        if found.is_plain or (found.cause and data.participant):
            logging.getLogger("fedsense").warning(
                f"{data.name} is suspect: {CAUSES[found.cause]}; {found.detail}."
            )
        causes = np.zeros((len(CAUSES), 2), np.int8)
        causes[found.cause, int(found.is_plain)] = 1
        return Upload({"causes": causes}, 1)

    def update(self, state: State, total: Total) -> State:
        return state
