"""Labels as ranges of time or of rows."""

from pathlib import Path

import pytest

from fedsense import FedsenseError
from tests.fedsense.recordings.files import EPOCH, check, lines, plain, read, shaken, turning, write

HALVES = ["walking"] * 200 + ["sitting"] * 200 + [""] * 100
CLOCKS = {
    "seconds": "{t:.2f}",
    "epoch": "{ms:.0f}",
    "dates": "{date:%Y-%m-%d %H:%M:%S}.{mmm}",
    "zoned": "{date:%Y-%m-%dT%H:%M:%S}.{mmm}+01:00",
    "microseconds": "{us}",
}


def labels(path="data", **settings):
    return read(path, **settings)[0]["label"].fillna("").tolist()


def recording(name="pi/monday.csv", clock="seconds", **options):
    return write(
        name, ["time,x,y,z", *lines(CLOCKS[clock] + ",{xyz}", signal=shaken(list(name.encode())), **options)]
    )


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pi/labels.csv", "start,end,label\n0.0,4.0,walking\n4.0,8.0,sitting\n"),
        (
            "pi/monday.txt",
            "0.000000\t4.000000\twalking\n\\\t0.0\t100.0\n2.0\t2.0\ta point\n4.000000\t8.000000\tsitting\n",
        ),
        ("pi/Label Track.txt", "0,000000\t4,000000\twalking\r\n4,000000\t8,000000\tsitting\r\n"),
        (
            "pi/monday_labels.csv",
            "My labels;;\n\nActivity;From (ms);To (ms)\nsitting;4000;8000\n;;\nwalking;0;4000\n",
        ),
        ("labels/monday.csv", "onset\tduration\ttrial_type\n0\t4\twalking\n4\t4\tsitting\n"),
        ("annotations.csv", "file,start_s,end_s,label\npi/monday.csv,0,4,walking\nmonday,4,8,sitting\n"),
        ("pi/labels.csv", "first_row,last_row,label\n1,200,walking\n201,400,sitting\n"),
    ],
    ids=["header", "Audacity", "Audacity in German", "spreadsheet", "durations", "a folder's", "rows"],
)
def test_a_side_file_labels_any_clock(name, content, clock):
    recording(clock=clock)
    write(name, content)
    frame, told = read()
    assert (frame["label"].fillna("").tolist(), told) == (HALVES, "")


@pytest.mark.parametrize(
    ("clock", "form"),
    [
        ("epoch", lambda s: 1000 * (EPOCH + s)),
        ("epoch", lambda s: f"2024-03-14T10:00:0{s}+01:00"),
        ("dates", lambda s: EPOCH + s),
        ("dates", lambda s: f"14.03.2024 09:00:0{s}"),
        ("dates", lambda s: f"09:00:0{s}"),
        ("zoned", lambda s: f"2024-03-14 09:00:0{s}"),
        ("zoned", lambda s: f"2024-03-14T08:00:0{s}Z"),
        ("microseconds", lambda s: 10**6 * s),
        ("seconds", lambda s: f"00:00:0{s}"),
    ],
)
def test_ranges_in_the_recordings_own_times(clock, form):
    recording(clock=clock)
    write(
        "pi/labels.csv", ["start,end,label", f"{form(0)},{form(4)},walking", f"{form(4)},{form(8)},sitting"]
    )
    assert labels() == HALVES == labels("data/pi/monday.csv")


def test_a_clock_that_starts_late_keeps_its_times_but_audacity_counts_from_the_start():
    recording(offset=5)
    write("pi/monday.labels.csv", "start,end,label\n5,9,walking\n9,13,sitting\n")
    assert labels() == HALVES
    write("pi/monday.labels.csv", "0.0\t4.0\twalking\n4.0\t8.0\tsitting\n")
    assert labels() == HALVES


def test_one_table_of_rows_for_a_folder_of_sensors():
    for name in ("exp01_user01", "exp02_user01", "exp03_user02"):
        write(f"acc_{name}.txt", lines("{xyz}", signal=shaken(int(name[3:5])), separator=" "))
        write(f"gyro_{name}.txt", lines("{xyz}", signal=turning, separator=" "))
    write("labels.txt", ["1 1 5 11 190", "2 1 1 211 390", "3 2 5 1 2", "4 2 5 1 2"])
    frame, told = read(
        file_pattern="{sensor}_exp{recording}_user{device}.txt",
        sample_rate=50,
        label_file="labels.txt",
        label_columns="recording,device,label,first-row,last-row",
    )
    expected = [""] * 1500
    expected[10:190], expected[710:890], expected[1000:1002] = ["5"] * 180, ["1"] * 180, ["5"] * 2
    assert frame["label"].fillna("").tolist() == expected
    assert "labels.txt, row 4: device 02 has no recording '4'" in told


def test_a_damaged_row_keeps_its_place_in_the_count():
    rows = ["x,y,z", *lines("{xyz}")]
    rows[50], rows[100:102] = "0.1,ERR,1", [rows[100] + rows[101]]
    write("a.csv", [*rows[:150], rows[0], "", *rows[150:]])
    write("labels.csv", "first-row,last-row,label\n1,200,walking\n201,400,sitting\n")
    assert labels(sample_rate=50) == HALVES


def test_a_table_named_after_a_recording_or_a_device_labels_only_that():
    for name in ("ann/monday.csv", "ann/tuesday.csv", "bob/monday.csv"):
        recording(name)
    write("ann/tuesday.labels.csv", "start,end,label\n0,10,sitting\n")
    write("bob_labels.csv", "start,end,label\n0,10,walking\n")
    assert labels() == [""] * 500 + ["sitting"] * 500 + ["walking"] * 500


def test_a_table_that_fits_the_pattern_is_no_device():
    recording("ann.csv")
    recording("bob.csv")
    write("labels.csv", "subject,start,end,label\nBob,0,10,walking\n")
    assert labels(file_pattern="{device}.csv") == [""] * 500 + ["walking"] * 500


def test_label_file_adds_a_table_from_anywhere_or_takes_all_away():
    recording()
    write("pi/labels.csv", "start,end,label\n0,10,old\n")
    Path("new.txt").write_text("walking 0 4\nsitting 4 8\n")
    assert labels(label_file="new.txt", label_columns="label,start,end") == [
        label or "old" for label in HALVES
    ]
    assert labels(label_file="none") == [""] * 500
    with pytest.raises(FedsenseError, match=r"label-file 'other\.csv' is not in"):
        read(label_file="other.csv")


def test_ranges_correct_a_column_of_labels():
    write("a.csv", [f"{row},{'walking' if n else 'label'}" for n, row in enumerate(plain())])
    write("a.labels.csv", "start,end,label\n4,8,sitting\n")
    assert labels() == [label or "walking" for label in HALVES]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            ["0,6,walking", "1,2,Walking", "5,9,sitting"],
            r"labels.csv, row 2 \('walking', 0 to 6\) and .*row 4 \('sitting', 5 to 9\)",
        ),
        (["0,6,walking", "9,7,sitting"], "row 3: the range ends before it starts"),
        (["0,6,walking", "6,soon,sitting"], "row 3: 'soon' is not a number"),
        (["0,6,walking", "#N/A,9,sitting"], "row 3: '#N/A' is not a number"),
        (["0,6,walking,fast"], "row 2: 4 cells"),
        (["2024-03-14 09:00:00,2024-03-14 09:00:05,walking"], "the recording's clock has none"),
    ],
)
def test_a_bad_range_is_named(rows, message):
    recording()
    write("pi/labels.csv", ["start,end,label", *rows])
    with pytest.raises(FedsenseError, match=message):
        read()


def test_ranges_that_could_mean_several_recordings_are_refused_unless_dated():
    recording()
    recording("pi/tuesday.csv")
    write("pi/labels.csv", "start,end,label\n0,4,walking\n")
    with pytest.raises(FedsenseError, match=r"could label pi/monday\.csv, pi/tuesday\.csv"):
        read()
    recording(clock="epoch")
    recording("pi/tuesday.csv", "epoch", offset=60)
    write("pi/labels.csv", ["start,end,label", f"{EPOCH + 60},{EPOCH + 70},walking"])
    assert labels() == [""] * 500 + ["walking"] * 500
    assert "pi/monday.csv: no range of pi/labels.csv falls within it" in check()
