import re
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedsense
from fedsense.model.diary.days import BOUT, in_order, undated_day
from fedsense.model.diary.epochs import EPOCH
from tests.days import TAUGHT, WINDOW, day, write
from tests.helpers import cli, command

BERLIN = "Europe/Berlin"


def minutes(model, folder="study", **settings):
    return fedsense.load_model(model).diary(folder, **settings).set_index(["date", "label"])["minutes"]


def test_the_files_of_a_study_with_a_bad_file(taught):
    bouts = [("walk", 120), ("sit", 240), ("walk", 60), ("table", 3660), ("run", 60)]
    write("study/=ann/monday.csv", day(bouts, 9, "2026-05-04 23:56"))
    write("study/<bob>/test.csv", day(TAUGHT, 8))
    Path("study/<bob>/broken.csv").write_text("time,acc_x,acc_x\n0,1,2\n1,2,3\n")
    done = cli("diary", taught, "study", "-o", "out", "valid-hours=0.06")
    assert "broken.csv" in done.stderr and "[2/2]" in done.stderr

    days = pd.read_csv("out/days.csv")
    assert list(days) == [
        "device",
        "date",
        "label",
        "minutes",
        "bouts",
        "longest_bout_minutes",
        "participant",
    ]
    ann = days[days["device"] == "'=ann"].set_index(["date", "label"])
    assert ann["minutes"].groupby("date").sum().to_dict() == pytest.approx(
        {"2026-05-04": 1440, "2026-05-05": 1440}, abs=1e-6
    )
    assert ann["minutes"]["2026-05-04"].to_dict() == pytest.approx(
        {"walk": 2, "sit": 2, "no-data": 1436}, abs=0.1
    )
    assert ann.loc[("2026-05-05", "not-worn")].tolist()[1:4] == pytest.approx([61, 1, 61], abs=0.3)
    bob = days[days["device"] == "<bob>"]
    assert set(bob["date"]) == {"<bob>/test.csv"} and bob["minutes"].tolist() == pytest.approx(
        [1, 1, 1], abs=0.05
    )
    wear = pd.read_csv("out/wear.csv").set_index("date")
    assert wear["valid"].to_dict() == {"2026-05-04": True, "2026-05-05": True, "<bob>/test.csv": False}

    page = Path("out/diary.html").read_text()
    assert "<bob>" not in page and "&lt;bob&gt;" in page and "broken.csv" in page
    assert re.search(r"had not learnt from.*<span>walk</span></td><td>", page, re.S)
    with pytest.warns(UserWarning, match="broken.csv"):
        frame = fedsense.load_model(taught).diary("study")
    pd.testing.assert_frame_equal(frame.iloc[:, 1:-1], days.iloc[:, 1:-1])
    assert "exists" in cli("diary", taught, "study", "-o", "out", code=1).stderr


CLOCKS = {
    "seconds": lambda t: t.round(3),
    "milliseconds since a boot": lambda t: (1000 * t + 77_000).round(),
    "dates": lambda t: pd.Timestamp("2026-05-04 10:00") + pd.to_timedelta(t, "s"),
    "dates with a zone": lambda t: pd.Timestamp("2026-05-04 10:00+02:00") + pd.to_timedelta(t, "s"),
    "seconds since 1970": lambda t: (t + 1.78e9).round(3),
    "before 2001": lambda t: pd.Timestamp("2000-01-01") + pd.to_timedelta(t, "s"),
    "a time of day": lambda t: (pd.Timestamp("2026-05-04 23:59") + pd.to_timedelta(t, "s")).dt.strftime(
        "%T.%f"
    ),
    "a restart": lambda t: (t % 100).round(3),
    "set late": lambda t: pd.Timestamp("2000-01-01") + pd.to_timedelta(t + 8e8 * (t >= 90), "s"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("writer", ["diary", "predict"])
def test_whatever_is_written_reads_back_as_labels(taught, clock, writer):
    rows = day([TAUGHT[at] for at in np.random.default_rng(len(clock)).permutation(3)], len(clock))
    write("study/ann/a.csv", rows.assign(time=CLOCKS[clock](rows["time"])).drop(columns="label"))
    if writer == "diary":
        command("diary", taught, "study", "-o", "out")
    text = (
        Path("out/bouts.csv").read_text()
        if writer == "diary"
        else command("predict", taught, "study", "--merge")
    )
    Path("corrected.csv").write_text(text.replace(",run,", ",jog,"))
    labels = fedsense.read("study", label_file="corrected.csv")["label"].astype(object)
    assert (labels == rows["label"].replace("run", "jog")).mean() > 0.95


@pytest.mark.parametrize(("night", "hours"), [("2026-03-29 01:58+01:00", 23), ("2026-10-25 02:58+02:00", 25)])
@pytest.mark.parametrize("clock", ["seconds", "with offsets", "a phone's", "a logger's"])
def test_a_day_with_a_change_of_the_clocks(taught, night, hours, clock):
    rows = day([("walk", 120), ("sit", 180)], 9, night)
    local = rows["time"].dt.tz_convert(BERLIN)
    times = {
        "seconds": (rows["time"] - pd.Timestamp(0, tz="UTC")).dt.total_seconds(),
        "with offsets": local.map(lambda moment: moment.isoformat(timespec="milliseconds")),
        "a phone's": local.dt.tz_localize(None),
        "a logger's": rows["time"].dt.tz_localize(None),
    }
    write("study/ann/night.csv", rows.assign(time=times[clock]))
    found = minutes(taught, timezone=BERLIN)[night[:10]]
    assert found.sum() == pytest.approx(60 * hours) and [found["walk"], found["sit"]] == pytest.approx(
        [2, 3], abs=0.1
    )


def test_days_end_at_the_wearers_midnight(taught):
    rows = day([("walk", 240)], 9)
    write(
        "study/ann/night.csv", rows.assign(time=rows["time"] + pd.Timestamp("2026-07-01 21:59Z").timestamp())
    )
    walked = minutes(taught, timezone=BERLIN)[:, "walk"].to_dict()
    assert walked == pytest.approx({"2026-07-01": 1, "2026-07-02": 3}, abs=0.05)
    with pytest.warns(UserWarning, match="days end at midnight UTC"):
        assert minutes(taught)[:, "walk"].to_dict() == pytest.approx({"2026-07-01": 4}, abs=0.05)
    with pytest.raises(fedsense.FedsenseError, match="Write it like Europe/London"):
        minutes(taught, timezone="Berlin")


def test_a_copy_counts_once_and_an_empty_day_is_listed(taught):
    for name, start in (("a", "05-04 10:00"), ("again", "05-04 10:01"), ("b", "05-06 10:00")):
        write(f"study/ann/{name}.csv", day([("walk", 180)], len(name), f"2026-{start}"))
    with pytest.warns(UserWarning, match="overlap for 2.0 minutes"):
        found = minutes(taught, file_pattern="{device}/**")
    assert found["2026-05-04", "walk"] == pytest.approx(4, abs=0.05)
    assert found["2026-05-05"].to_dict() == {"no-data": 1440}


def test_a_bout_goes_on_across_a_short_hole_but_not_across_a_gap():
    bouts = np.array([(61, 90, 0, 1, 0), (0, 60, 0, 0, 0), (80, 100, 1, 0, 0), (200, 210, 1, 0, 0)], BOUT)
    ordered, twice = in_order(bouts, WINDOW / 12.5)
    assert twice == 10
    totals = undated_day("a.csv", ordered, np.empty(0, EPOCH), ("sit", "walk", "not-worn", "no-data")).totals
    assert [astuple(total) for total in totals] == [
        ("sit", 1.48, 1, 1.48),
        ("walk", 0.34, 2, 0.17),
        ("no-data", 1.68, 2, 1.67),
    ]


def test_nothing_is_written_without_an_answer_or_into_the_study(taught):
    write("study/ann/short.csv", day([("walk", 2)]))
    assert "shorter than a window" in cli("diary", taught, "study", "-o", "out", code=1).stderr
    assert "would be read as labels" in cli("diary", taught, "study", "-o", "study/out", code=1).stderr
    assert not list(Path("out").iterdir())
