"""Made-up recordings, so that a fleet can be tried with no data and no extra."""

from pathlib import Path

import numpy as np

from common.randomness import generator
from fedsense.spreadsheet import write_rows

SAMPLE_RATE = 50
SECONDS_EACH = 40
# Each activity's resting acceleration in g, its swing, and its pace in Hz.
ACTIVITIES = {
    "sitting": ((0.0, 0.7, 0.7), 0.01, 0.3),
    "standing": ((0.0, 0.0, 1.0), 0.02, 0.4),
    "walking": ((0.1, 0.0, 1.0), 0.3, 1.8),
    "running": ((0.2, 0.0, 1.0), 0.9, 2.8),
}


def write_recording(path: Path, wearer: int) -> None:
    """Write an accelerometer's CSV. Each wearer moves a little differently, and skips one activity."""
    rng, seconds = generator(wearer, "synthetic"), np.arange(SECONDS_EACH * SAMPLE_RATE) / SAMPLE_RATE
    rows: list[list[object]] = [["time", "acc_x", "acc_y", "acc_z", "label"]]
    own = [item for number, item in enumerate(ACTIVITIES.items()) if number != wearer % len(ACTIVITIES)]
    for number, (activity, (rest, swing, pace)) in enumerate(own):
        phases = 2 * np.pi * pace * rng.uniform(0.9, 1.1) * seconds[:, None] + np.array([0, 1, 2])
        signal = rest + swing * np.sin(phases) + rng.normal(0, 0.02, phases.shape)
        table = np.column_stack([seconds + number * SECONDS_EACH, signal]).round(4)
        rows += [[*values, activity] for values in table.tolist()]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        write_rows(file, rows)
