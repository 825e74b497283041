"""One participant's account: every file, column, second and label."""

from collections.abc import Sequence
from typing import Any

from fedsense.recordings.index import UNWORN, FileAccount, Seconds, SignalIndex
from fedsense.recordings.layout.listing import LeftOut

SECONDS_HEADER = (
    "Device",
    "Files read",
    "Left out",
    "Measured s",
    "Filled in s",
    "Upsampled s",
    "Gap s",
    "Worn s",
    "Labelled s",
)
LABELS_HEADER = ("Device", "Labels from", "Stated s", "On the signal s")


def device_account(index: SignalIndex, left_out: Sequence[LeftOut]) -> dict[str, Any]:
    """Return the account as JSON values."""
    findings = index.findings
    others = (FileAccount(name=each.name, role="left out", why=each.why) for each in left_out)

    def seconds(*recordings: Seconds) -> dict[str, float]:
        return {key: round(sum(getattr(own, key) for own in recordings), 3) for key in Seconds.model_fields}

    return {
        "files": [file.model_dump() for file in (*findings.files.values(), *others)],
        "seconds": seconds(*(facts.seconds for facts in findings.recordings)),
        "worn_seconds": round(index.seconds(index.labels != UNWORN), 3),
        "labelled_seconds": round(index.seconds(index.labels >= 0), 3),
        "recordings": [
            {"name": f.name, "rate": f.own_rate, "seconds": seconds(f.seconds), "conversions": f.conversions}
            for f in findings.recordings
        ],
        "labels": [label.model_dump() for label in findings.labels],
    }


def seconds_rows(devices: dict[str, dict[str, Any]]) -> list[list[str]]:
    """Return a row for each device, under SECONDS_HEADER."""
    rows = []
    for device, account in devices.items():
        unread = sum(file["role"] == "left out" for file in account["files"])
        seconds = (*account["seconds"].values(), account["worn_seconds"], account["labelled_seconds"])
        figures = (len(account["files"]) - unread, unread, *seconds)
        rows.append([device, *(f"{figure:,.0f}" for figure in figures)])
    return rows


def label_rows(devices: dict[str, dict[str, Any]]) -> list[list[str]]:
    """Return a row for each device's each source of labels, under LABELS_HEADER."""
    sums: dict[tuple[str, str], tuple[float, float]] = {}
    for device, account in devices.items():
        for label in account["labels"]:
            stated, seconds = sums.get(key := (device, label["source"]), (0, 0))
            sums[key] = stated + label["stated_seconds"], seconds + label["seconds"]
    return [[*key, *(f"{figure:,.0f}" for figure in figures)] for key, figures in sums.items()]
