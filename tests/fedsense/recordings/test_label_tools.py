"""Labels as people make them."""

import json

import pytest

import fedsense
from common.names import label_key
from tests.fedsense.recordings.files import check, labels, lines, plain, read, shaken, write
from tests.helpers import write_recordings

BOTH = [("walking", 0, 6), ("sitting", 6, 12)]
VALUES = [{"start": a, "end": b, "timeserieslabels": [name]} for name, a, b in BOTH]
UPLOAD = "/data/upload/1/0a1b2c3d-monday.csv"


def rows(form):
    return [form.format(name=name, a=a, b=b) for name, a, b in BOTH]


def dated(name="ann/monday.csv", **options):
    write(name, ["time,x,y,z", *lines("{date:%Y-%m-%d %H:%M:%S}.{mmm},{xyz}", **{"seconds": 12} | options)])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "monday.txt",
            rows("Activity\t\t00:00:{a:02}.000\t{a}.0\t00:00:{b:02}.000\t{b}.0\t00:00:06.000\t6.0\t{name}"),
        ),
        ("monday.txt", rows("default\tAnn\t{a}000\t{b}000\t{name}")),
        ("monday.txt", [*rows("Activity\t\t{a}.0\t{b}.0\t{name}"), "Speech\t\t1.0\t9.0\thello"]),
        ("monday.txt", ["Begin Time - msec\tEnd Time - msec\tdefault", *rows("{a}000\t{b}000\t{name}")]),
        (
            "monday.labels.csv",
            [
                "Observation id,Subject,Behavior,Behavior type,Start (s),Stop (s)",
                *rows("one,No focal subject,{name},STATE,{a},{b}"),
            ],
        ),
        (
            "events.tsv",
            [
                "Observation id\tone",
                "",
                "Time\tSubject\tBehavior\tBehavioral category\tStatus",
                *rows("{a}\t\t{name}\t\tSTART\n{b}\t\t{name}\t\tSTOP"),
            ],
        ),
        (
            "project-1.json",
            json.dumps(
                [{"data": {"csv": UPLOAD}, "annotations": [{"result": [{"value": v} for v in VALUES]}]}]
            ),
        ),
        ("project-1.json", json.dumps([{"csv": UPLOAD, "id": 1, "label": VALUES}])),
        (
            "project-1.csv",
            ["annotator,csv,label", f'a@b.org,{UPLOAD},"{json.dumps(VALUES).replace(chr(34), 2 * chr(34))}"'],
        ),
        (
            "A.annotation.csv",
            [
                "HEADER_TIME_STAMP,START_TIME,STOP_TIME,LABEL_NAME",
                *rows("x,2024-03-14 09:00:{a:02},2024-03-14 09:00:{b:02},{name}"),
            ],
        ),
        (
            "monday.labels.csv",
            ["2024-03-14 morning round,,", ",,", "start,end,label", *rows("{a},{b},{name}")],
        ),
    ],
)
def test_each_tools_export(name, content):
    dated()
    write(f"ann/{name}", content)
    frame, said = read()
    assert list(frame["label"]) == ["walking"] * 300 + ["sitting"] * 300 and "Problem" not in said


def test_tiers_that_overlap_are_asked_about():
    dated()
    write("ann/monday.txt", [*rows("Legs\t\t{a}.0\t{b}.0\t{name}"), "Hands\t\t1.0\t9.0\twaving"])
    assert "label-column='Legs'" in check(code=1)
    assert labels(read(label_column="Hands")[0]) == {"waving": 8}


@pytest.mark.parametrize(
    "times", [("8:30", "9:00", "13:15"), ("8:30am", "9 AM", "1:15 p.m."), ("22:00", "09:00", "24:00")]
)
def test_a_diary_of_two_days(times):
    dated(offset=-6)
    dated("ann/friday.csv", offset=86_394)
    days = (
        ("13 Mar 2024", "14 Mar 2024", "14 Mar 2024", "15 Mar 2024")
        if times[0] == "22:00"
        else ("14 Mar 2024", "", "15 Mar 2024", "")
    )
    ends, names = (times[:2], times[1:]) * 2, ("walking", "sitting", "cycling", "standing")
    entries = [f"{day};{a};{b};{name};fine" for day, (a, b), name in zip(days, ends, names, strict=True)]
    if times[0] == "22:00":
        entries[1] = entries[1].replace("24:00", "21:00")
    write("ann/diary.csv", ["Ann's week;;;;", "Day;From;To;Activity;Notes", *entries])
    assert labels(read()[0]) == dict.fromkeys(names, 6)


def test_a_diary_without_dates_serves_one_day():
    dated(offset=-6)
    write("ann/diary.csv", ["start,end,activity", "0:30,9:00,walking", "9:00,9:45,sitting"])
    assert labels(read()[0]) == {"walking": 6, "sitting": 6}
    dated("ann/friday.csv", offset=86_394)
    assert "has no date, and falls on both" in check(code=1)


def test_labels_that_miss_the_signal_stop_the_run():
    dated()
    write("ann/diary.csv", ["start,end,activity", "2024-03-14 10:00,2024-03-14 11:00,walking"])
    with pytest.raises(fedsense.FedsenseError, match="none of its ranges falls on a recording of device ann"):
        fedsense.run(data_dir="data", strategy="feduhd")


def test_ranges_in_another_unit_are_refused_with_advice_that_works():
    dated()
    write("ann/monday.labels.csv", ["start,end,label", *rows("{a}000,{b}000,{name}")])
    assert "seem to be in milliseconds. If so, name the table's columns start_ms" in check(code=1)
    write("ann/monday.labels.csv", ["start_ms,end_ms,label", *rows("{a}000,{b}000,{name}")])
    assert labels(read()[0]) == {"walking": 6, "sitting": 6}
    write(
        "ann/monday.csv",
        ["time_ms,x,y,z", *(f"{20 * n},{row}" for n, row in enumerate(lines("{xyz}", seconds=240)))],
    )
    write("ann/monday.labels.csv", ["start,end,label", "0,180,walking", "180,240,sitting"])
    assert "seem to be in seconds" in check(code=1)


def test_spellings_are_one_class_but_numbers_stay_apart():
    for seed, name in enumerate(["stairs up", "Stairs-Up", "stairs_up.", "StairsUp"]):
        write(
            f"p{seed}/a.csv",
            ["time,x,y,z,label", *(f"{row},{name}" for row in plain(signal=shaken(seed))[1:])],
        )
    assert labels(read()[0]) == {"stairs up": 40}
    assert "One class, 'stairs up': 'stairs up', 'Stairs-Up', 'stairs_up.', 'StairsUp'." in check()
    assert len(set(map(label_key, ["1.5", "15", "-15", "A", "A-", "A+", "?", "!"]))) == 8


def test_a_label_typed_in_full_width_letters_is_the_same_class():
    for seed, name in enumerate(["sit 2", "\uff33\uff49\uff54\u3000\uff12"]):
        rows = plain(signal=shaken(seed))[1:]
        write(f"p{seed}/a.csv", ["time,x,y,z,label", *(f"{row},{name}" for row in rows)])
    assert labels(read()[0]) == {"sit 2": 20}


def test_label_map_is_stored_and_applied(tmp_path):
    folder = write_recordings(tmp_path / "data")
    assert "label-map names jogging, which no file has" in check("label-map=jogging:running")
    run = fedsense.run(
        data_dir=folder, strategy="pooled", label_map={"Walking": "moving", "running": "moving"}
    )
    model = fedsense.load_model(run.output_dir)
    assert (
        model.labels == ("moving", "sitting", "standing")
        and fedsense.evaluate(model, folder)["accuracy"] > 0.95
    )
    windows = read()[0].iloc[:256, 4:].to_numpy().reshape(2, 128, 3).transpose(0, 2, 1)
    assert model.adapt(windows, ["walking", "running"]).labels == model.labels
    assert set(labels(read(label_map="standing:,sitting:,running:walking,walking:running")[0])) == {
        "walking",
        "running",
    }
