"""Writes the tutorial's folders: ten people's shoulder exercises, from a smartwatch at 50 Hz.

The recordings are Burns and Whyne's (arXiv:1802.01489; BSD), and come with the seglearn package.
`sites` has the same people again, dealt to three made-up sites and two made-up arms of a trial.
"""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pandas as pd

EXERCISES = {
    "PEN": "pendulum", "ABD": "abduction", "FEL": "forward elevation", "IR": "internal rotation",
    "ER": "external rotation", "TRAP": "trapezius extension", "ROW": "upright row",
}  # fmt: skip
SITES = ["north", "south", "west"]
CHANNELS = ["acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"]

file = distribution("seglearn").locate_file("seglearn/data/watch_dataset.npy")
data = np.load(file, allow_pickle=True).item()
enrolled = {}
for person in range(1, 11):
    bouts = [
        pd.DataFrame(signal, columns=CHANNELS).assign(label=EXERCISES[data["y_labels"][exercise]])
        for signal, exercise, wearer in zip(data["X"], data["y"], data["subject"], strict=True)
        if wearer == person
    ]
    rows = pd.concat(bouts, ignore_index=True)
    rows.insert(0, "time", pd.date_range("2026-03-02 09:00", periods=len(rows), freq="20ms"))
    site = Path("sites", SITES[person % 3])
    for folder in (Path("study" if person < 10 else "new", f"p{person}"), site / f"p{person}"):
        folder.mkdir(parents=True, exist_ok=True)
        rows.to_csv(folder / "monday.csv", index=False)
    enrolled.setdefault(site, []).append((f"p{person}", "exercise" if person % 2 else "control", "wrist"))
for site, people in enrolled.items():
    table = pd.DataFrame(people, columns=["participant_id", "arm", "placement"])
    table.to_csv(site / "participants.csv", index=False)
