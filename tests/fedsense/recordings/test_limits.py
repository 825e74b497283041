"""Odd settings and oversized input give a message that names the limit, and never a misread."""

import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedsense
from common import limits
from common.errors import FedsenseError
from fedsense.recordings import parsing
from fedsense.recordings.layout import listing
from tests.helpers import command, train


def write(path, times):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(0).normal(1, 0.1, (len(times), 3))
    pd.DataFrame(values, columns=list("xyz")).assign(time=times).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(("step", "rate"), [(0.01, 100_000), (0.02, 50_000), (20, 50_000)])
def test_a_wild_sample_rate_does_not_change_the_clocks_unit(step, rate):
    with pytest.raises(FedsenseError, match=f"has {rate // 1000} rows a second, too few"):
        fedsense.read(write("a.csv", np.arange(500) * step), sample_rate=rate)


def test_where_sample_rate_does_decide_the_unit_that_is_said_and_time_unit_overrules_it():
    path = write("a.csv", np.arange(4000) * 500)
    with pytest.warns(UserWarning, match="taken to be in us.* set time-unit=ms"):
        assert fedsense.read(path, sample_rate=2000)["time"].iloc[-1] == pytest.approx(1.9995)
    with warnings.catch_warnings(action="error"):
        assert fedsense.read(path, time_unit="ms")["time"].iloc[-1] == 1999.5


def test_the_slowest_sample_rate_is_a_limit(recordings):
    with pytest.raises(FedsenseError, match=r"sample-rate=1e-09 is not valid.* 0\.001"):
        train(strategy="pooled", data_dir=recordings, sample_rate=1e-9)
    with pytest.raises(FedsenseError, match="shorter than a window"):
        train(strategy="pooled", data_dir=recordings, sample_rate=0.001)


def test_max_gap_decides_what_is_filled_and_a_huge_jump_names_it():
    times = np.arange(3000) / 50
    hole = write("hole.csv", times + (times >= 50))
    assert [len(fedsense.read(hole, max_gap=gap)) for gap in (0.5, 2)] == [3000, 3050]
    jump = write("jump.csv", times + 1e8 * (times >= 50))
    with pytest.raises(FedsenseError, match=r"row 2502: the clock jumps by 100,000,000 s.* Lower max-gap"):
        fedsense.read(jump, max_gap=1e12)
    assert len(fedsense.read(jump)) == 3000


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_too_many_columns_are_refused_before_they_are_parsed(separator, monkeypatch):
    monkeypatch.setattr(pd, "read_csv", None)
    Path("wide.csv").write_text("\n".join([separator.join(["0.5"] * 50_000)] * 20))
    with pytest.raises(FedsenseError, match="over 10,000 columns, the limit"):
        fedsense.read("wide.csv")


def test_a_streams_endless_line_names_the_limit(recordings):
    model = fedsense.load_model(train(strategy="pooled", data_dir=recordings, num_rounds=1)["output_dir"])
    with pytest.raises(FedsenseError, match="a line of over 1,048,576 characters, the limit"):
        list(model.predict_recording(io.BytesIO(b"1," * 5_000_000)))
    lines = (recordings / "ann/day-1.csv").read_bytes().splitlines(keepends=True)
    lines.insert(3000, b"7" * 9_000_000 + b"\n")
    with pytest.warns(UserWarning, match="row 3001: it is a line of over 1,048,576 characters"):
        assert len(list(model.predict_recording(io.BytesIO(b"".join(lines))))) > 80


def test_a_line_break_in_a_folders_name_is_a_space_in_the_devices():
    for folder in ("data/an\nn", "data/bob", "data/bob/day\n2"):
        write(f"{folder}/a.csv", np.arange(50) / 50)
    assert fedsense.read("data").groupby("device").size().to_dict() == {"an n": 50, "bob": 100}


@pytest.mark.slow
def test_many_short_files_are_refused_after_a_few_and_one_long_one_among_them_is_found(monkeypatch):
    for number in range(60):
        write(f"data/p{number % 3}/{number}.csv", number + np.arange(40 + number) / 50)
    parsed, parse = [], parsing.Parser.parse
    monkeypatch.setattr(parsing.Parser, "parse", lambda parser: parsed.extend(parser.files) or parse(parser))
    with pytest.raises(FedsenseError, match=r"All 60 files are shorter than a window.* lower window"):
        train(strategy="feduhd", data_dir="data")
    assert len(parsed) <= 8
    assert train(strategy="feduhd", data_dir="data", window=32, num_rounds=1)["status"] == "finished"
    for device in range(3):
        write(f"data/p{device}/99.csv", device + np.arange(400) / 50)
    assert train(strategy="feduhd", data_dir="data", num_rounds=1)["status"] == "finished"


@pytest.mark.parametrize(
    ("names", "limit"),
    [(["a" * 201], "limit of 200 characters"), (["a", "b", "c"], "3 devices, over the limit")],
)
def test_just_past_a_limit_check_and_run_give_the_same_line(names, limit, monkeypatch):
    monkeypatch.setattr(listing, "MAX_DEVICES", 2)
    for name in names:
        write(f"data/{name}/a.csv", np.arange(500) / 50)
    with pytest.raises(FedsenseError, match=limit) as caught:
        train(strategy="feduhd", data_dir="data")
    assert command("check", "data", code=1).splitlines() == [f"Problem: {caught.value}"]


def test_too_many_samples_on_a_device_name_the_limit(windows, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SAMPLES", 119)
    with pytest.raises(FedsenseError, match=r"^120 samples on one device are over the limit of 119\.$"):
        train(windows, strategy="pooled", num_clients=1)
