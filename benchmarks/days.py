"""People's days, from the real sets in FEDSENSE_DATA, as tables such as `fedsense.read` returns.

A set with no order of its own is cut into bouts of 10 s to 3 min, which follow each other at random.
"""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import fedsense
from benchmarks.people import FOLDERS, real_sets
from common.arrays import Array

SHORTEST, LONGEST = 10, 180  # seconds
HAPT = {
    "file_pattern": "{sensor}_exp{recording}_user{device}.txt",
    "sample_rate": 50,
    "label_file": "labels.txt",
    "label_columns": "recording,device,label,first-row,last-row",
}
CONTINUOUS = {"sp-sw-har": ({"file_pattern": "{device}/*_sw.csv"}, 50), "hapt": (HAPT, 128)}


@dataclass(frozen=True)
class Days:
    name: str
    rows: pd.DataFrame
    rate: float
    window: int

    @property
    def channels(self) -> list[str]:
        return list(self.rows.columns[4:])

    @property
    def classes(self) -> list[str]:
        return sorted(self.rows["label"].dropna().unique())

    def sides(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the training people's rows, and every third person's. Tuning sees none of the latter."""
        people = self.rows["device"].unique()
        if os.environ.get("FEDSENSE_TUNING"):
            people = np.delete(people, slice(None, None, 3))
        held = people[:: 4 if os.environ.get("FEDSENSE_TUNING") else 3]
        rows = self.rows[self.rows["device"].isin(people)]
        return rows[~rows["device"].isin(held)], rows[rows["device"].isin(held)]

    def taught(self, seed: int) -> list[str]:
        """Return a random half of the activities."""
        return np.random.default_rng(seed).permutation(self.classes)[: (len(self.classes) + 1) // 2].tolist()


def _runs(x: Array, y: Array) -> Iterator[tuple[Array, int]]:
    """Join windows that overlap by half into the signal that they were cut from."""
    half = x.shape[2] // 2
    follows = np.isclose(x[1:, -3:, :half], x[:-1, -3:, half:], atol=1e-4).all(axis=(1, 2)) & (
        y[1:] == y[:-1]
    )
    for run in np.split(np.arange(len(y)), np.flatnonzero(~follows) + 1):
        yield np.hstack([*x[run, :, :half], x[run[-1], :, half:]]).T, y[run[0]]


def _shuffled(name: str) -> Days | None:
    for people in real_sets(name, is_whole=True):
        rng, rate, days = np.random.default_rng(0), people.layout.sample_rate, []
        for person in np.unique(people.person):
            bouts, own = [], people.person == person
            for signal, label in _runs(people.x[own], people.y[own]):
                while len(signal) >= SHORTEST * rate:
                    rows = int(rate * np.exp(rng.uniform(np.log(SHORTEST), np.log(LONGEST))))
                    rows = rows if len(signal) - rows >= SHORTEST * rate else len(signal)
                    bout = pd.DataFrame(signal[:rows], columns=people.layout.channels)
                    bouts.append(bout.assign(label=people.layout.classes[label]))
                    signal = signal[rows:]
            day = pd.concat([bouts[at] for at in rng.permutation(len(bouts))], ignore_index=True)
            day = day.assign(
                device=f"p{person}", recording=f"day of p{person}", time=np.arange(len(day)) / rate
            )
            days.append(day[["device", "recording", "time", "label", *people.layout.channels]])
        return Days(name, pd.concat(days, ignore_index=True), rate, people.x.shape[2])
    return None


def real_days(*names: str) -> Iterator[Days]:
    """Yield each set that is at hand, or those in FEDSENSE_SETS."""
    for name in names or os.environ.get("FEDSENSE_SETS", "").split() or (*FOLDERS, "hapt"):
        if name not in CONTINUOUS:
            yield from filter(None, [_shuffled(name)])
        elif (path := Path(os.environ.get("FEDSENSE_DATA", "data"), name)).exists():
            with warnings.catch_warnings(action="ignore"):
                rows = fedsense.read(path, **CONTINUOUS[name][0])
            yield Days(name, rows, rows.attrs["sample_rate"], CONTINUOUS[name][1])


def partly_labelled(rows: pd.DataFrame, taught: list[str]) -> pd.DataFrame:
    """Keep the labels of the first third of each person's time in each taught activity, and of no other."""
    groups = rows.groupby(["device", "label"])["time"]
    is_kept = rows["label"].isin(taught) & (groups.cumcount() < groups.transform("size") / 3)
    return rows.assign(label=rows["label"].where(is_kept))
