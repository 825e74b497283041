"""Made-up days, from a list of (activity, seconds)."""

from pathlib import Path

import numpy as np
import pandas as pd

RATE = 12.5
WINDOW = 32
# Each activity's gravity, its pace in Hz and its vigour. The table has none of its own.
ACTIVITIES = {
    "sit": ([0.2, 0.9, 0.4], 0.3, 0.04),
    "walk": ([0.9, 0.3, 0.2], 1.8, 0.3),
    "run": ([0.8, 0.1, 0.6], 2.9, 0.8),
    "stairs": ([0.7, 0.6, 0.3], 1.1, 0.35),
    "table": ([0.0, 0.0, 1.0], 0, 0),
}
TAUGHT = [("sit", 60), ("walk", 60), ("run", 60)]


def day(bouts, seed=0, start=None, unlabelled=("table",)):
    """Return rows with `time` in seconds or, from `start`, as dates."""
    rng, parts = np.random.default_rng(seed), []
    for name, seconds in bouts:
        pull, pace, vigour = ACTIVITIES[name]
        phase = 2 * np.pi * np.cumsum(pace * rng.normal(1, 0.1, int(seconds * RATE))) / RATE
        waves = vigour * rng.uniform(0.9, 1.1) * np.sin(phase[:, None] * [1, 2, 1] + [0, 1, 2])
        values = pull + waves + rng.normal(0, 0.003 + vigour / 5, waves.shape)
        rows = pd.DataFrame(values.round(4), columns=["acc_x", "acc_y", "acc_z"])
        parts.append(rows.assign(label=None if name in unlabelled else name))
    rows = pd.concat(parts, ignore_index=True)
    seconds = np.arange(len(rows)) / RATE
    rows.insert(0, "time", seconds if start is None else pd.Timestamp(start) + pd.to_timedelta(seconds, "s"))
    return rows


def windows_of(rows):
    values = rows[["acc_x", "acc_y", "acc_z"]].to_numpy()
    return values[np.arange(0, len(rows) - WINDOW, WINDOW // 2)[:, None] + np.arange(WINDOW)].transpose(
        0, 2, 1
    )


def write(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(path, index=False)
    return Path(path)


def write_study(folder, bouts=2 * TAUGHT, people=4, **how):
    for number in range(people):
        write(Path(folder, f"p{number}", "day.csv"), day(bouts, number, **how))
    return {"strategy": "pooled", "data-dir": folder, "window": WINDOW, "num-rounds": 1}
