"""Each row of labels lands on one participant, at its true time, or is reported."""

import json

import pandas as pd
import pytest

from tests.fedsense.recordings.files import SEEDS, check, labels, motion, read, shaken, write
from tests.fedsense.recordings.test_formats import workbook


def recording(name, *starts, seconds=20):
    """Each start begins some seconds at 10 Hz."""
    times = [time for start in starts for time in pd.date_range(start, periods=10 * seconds, freq="100ms")]
    values = shaken(next(SEEDS), motion)([at / 10 for at in range(len(times))])
    rows = (
        f"{time.isoformat(timespec='milliseconds')},{x},{y},{z}"
        for time, (x, y, z) in zip(times, values, strict=True)
    )
    write(name, ["time,x,y,z", *rows])


def by_person(**settings):
    frame = read(**settings)[0]
    return {
        name: labels(own[own["label"].notna()].assign(label=lambda f: f["label"].astype(str)))
        for name, own in frame.groupby("device", observed=True)
    }


SPAN = "2024-03-14 09:00:00,2024-03-14 09:00:10"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("diary.csv", ["ID,start,end,activity", f"P01,{SPAN},walking", f"p02,{SPAN},sitting"]),
        ("diary.csv", ["Code,start,end,activity", f"P01,{SPAN},walking", f"P02,{SPAN},sitting"]),
        ("diary.csv", ["start,end,activity", "P01,,", f"{SPAN},walking", "P02,,", f"{SPAN},sitting"]),
        (
            "diary.xlsx",
            workbook(
                Instructions=[["Fill in one sheet for each wearer."]],
                P01=[["start", "end", "activity"], [*SPAN.split(","), "walking"]],
                P02=[["start", "end", "activity"], [*SPAN.split(","), "sitting"]],
            ),
        ),
    ],
    ids=["an id", "any column", "headings", "sheets"],
)
def test_a_studys_one_diary_gives_each_wearer_their_own(name, content):
    for person in ("P01", "P02"):
        recording(f"{person}/a.csv", "2024-03-14 09:00")
    write(name, content)
    assert by_person() == {"P01": {"walking": 10}, "P02": {"sitting": 10}}


def test_rows_of_nobody_are_reported():
    for person in ("P01", "P02"):
        recording(f"{person}/a.csv", "2024-03-14 09:00")
    write("diary.csv", ["subject,start,end,activity", f"P01,{SPAN},walking", f"Bob,{SPAN},sitting"])
    frame, said = read()
    assert labels(frame) == {"walking": 10}
    assert "the rows of Bob are not used" in said


@pytest.mark.parametrize(
    "diary",
    [
        ["start date,start time,end date,end time,activity", "2024-03-14,23:00,2024-03-15,01:00,sleep"],
        ["date,from,to,activity", "2024-03-14,22:00,00:10,reading", ",00:10,07:00,sleep"],
        ["date,from,to,activity", "2024-03-14,23:30,13:15,sleep"],
        ["date,from,to,activity", "45365,23:30,07:00,sleep"],
        ["time,activity", "2024-03-14 23:00,sleep", "2024-03-15 07:00,breakfast"],
        [
            "ID,D1_date,D1_wakeup,D1_inbed,D2_date,D2_wakeup",
            "ann,2024-03-14,07:00:00,23:00:00,2024-03-15,07:00:00",
        ],
        ["start,end,activity,note", '2024-03-14 23:00,2024-03-15 07:00,sleep,"woke up\ntwice"'],
    ],
)
def test_a_night_as_people_write_it(diary):
    recording("ann/a.csv", "2024-03-15 00:30")
    write("ann/diary.csv", diary)
    assert labels(read()[0])["sleep"] == 20


@pytest.mark.parametrize(
    "starts",
    [
        ["2024-03-31 00:30+00:00", "2024-03-31 01:30+00:00"],
        ["2024-03-31 01:30", "2024-03-31 02:30"],  # a logger runs on, through a gap of about an hour
    ],
)
def test_a_diary_follows_the_wall_after_the_clocks_change(starts):
    recording("ann/a.csv", *starts)
    write("ann/diary.csv", ["date,from,to,activity", "2024-03-31,03:30:00,03:30:10,walking"])
    assert labels(read(timezone="Europe/Berlin")[0]) == {"walking": 10}


def test_a_range_on_two_parts_of_a_restarted_clock_is_refused():
    recording("ann/a.csv", "2024-03-14 09:00", "2024-03-14 09:00")
    write("ann/diary.csv", ["start,end,activity", f"{SPAN},walking"])
    assert "falls on two parts" in check(code=1)


def test_label_studio_counts_rows_where_there_is_no_time():
    values = shaken(0)([at / 50 for at in range(1000)])
    write("ann/monday.csv", ["x,y,z", *(f"{x},{y},{z}" for x, y, z in values)])
    halves = [("sitting", 0, 499), ("walking", 500, 999)]
    ranges = [{"start": start, "end": end, "timeserieslabels": [name]} for name, start, end in halves]
    write("ann/project-1.json", json.dumps([{"csv": "/data/upload/1/0a1b2c3d-monday.csv", "label": ranges}]))
    assert labels(read(sample_rate=50)[0]) == {"sitting": 10, "walking": 10}


def test_a_live_observation_of_boris_counts_from_midnight():
    recording("ann/a.csv", "2024-03-14 09:00")
    head = "Observation id,Subject,Behavior,Behavior type,Start (s),Stop (s)"
    write("ann/a.labels.csv", [head, "one,No focal subject,walking,STATE,32405,32415"])
    assert labels(read()[0]) == {"walking": 10}
