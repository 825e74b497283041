"""Every command reads a study alike."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedsense
from fedsense.model.reading import plain_study
from fedsense.recordings import parsing, signal
from tests.days import RATE, TAUGHT, WINDOW, day, write, write_study
from tests.fedsense.recordings.test_device_files import geneactiv
from tests.helpers import command, edit, train

AXES = ["acc_x", "acc_y", "acc_z"]
START = "2026-05-04 09:00"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return fedsense.run(write_study(folder / "study"), output_dir=folder / "run").output_dir


def damaged(seed):
    """Return a day's rows with some of the faults that loggers have, each at a random place."""
    rng = np.random.default_rng(seed)
    rows = day([*TAUGHT, ("table", rng.choice([60, 4000])), *TAUGHT], seed, START)
    for fault in rng.choice(["gap", "hole", "frozen", "zeros", "spike", "empty", "twice"], 4):
        at = int(rng.integers(100, 1700))
        places = rows.index[at : at + (3 if fault == "hole" else 400)]
        if fault in ("gap", "hole"):
            rows = rows.drop(places)
        elif fault in ("frozen", "zeros"):
            rows.loc[places, AXES] = rows.loc[places[0], AXES].to_numpy(float) * (fault == "frozen")
        elif fault == "twice":
            rows = pd.concat([rows[: at + 1], rows[at:]], ignore_index=True)
        else:
            rows.loc[places[0], "acc_x"] = 900 if fault == "spike" else np.nan
    return np.array_split(np.arange(len(rows)), rng.integers(1, 4)), rows


def heard(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return work(), " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize("seed", range(8))
def test_all_commands_find_the_same_seconds_and_give_the_same_warnings(model, seed):
    parts, rows = damaged(seed)
    for number, part in enumerate(parts):
        write(f"data/ann/{number}.csv", rows.iloc[part])
    checked = json.loads(command("check", "data", "--json", f"window={WINDOW}"))
    account = checked["devices"]["ann"]
    worn, labelled = account["worn_seconds"], account["labelled_seconds"]
    measured = account["seconds"]["measured"] + account["seconds"]["filled"]

    frame, of_read = heard(lambda: fedsense.read("data"))
    assert (len(frame) / RATE, frame["label"].count() / RATE) == pytest.approx((worn, labelled))
    scores, of_evaluate = heard(lambda: fedsense.evaluate(model, "data"))
    assert scores["seconds"] + scores["unanswered_seconds"] == pytest.approx(labelled, abs=1)
    days, of_diary = heard(lambda: fedsense.load_model(model).diary("data"))
    minutes = days.groupby("label")["minutes"].sum().drop("no-data", errors="ignore")
    # A stretch that is shorter than a window gets no answer.
    assert 60 * minutes.sum() == pytest.approx(measured, abs=6)
    assert 60 * minutes.drop("not-worn", errors="ignore").sum() == pytest.approx(worn, abs=6)
    run = train(strategy="feduhd", data_dir="data", window=WINDOW, num_rounds=1, holdout_fraction=0)
    windows = int(command("check", "data", f"window={WINDOW}").splitlines()[1].split()[6])
    assert run["devices"]["ann"]["train"] == windows

    for text in checked["warnings"]:
        assert all(text in said for said in (of_read, of_evaluate, of_diary, " ".join(run["warnings"]))), text


def test_files_that_meet_are_one_signal_of_which_any_stretch_can_be_fetched():
    rows = day([("walk", 600), ("table", 4200), ("walk", 600)], start=START)
    for number, part in enumerate(np.array_split(np.arange(len(rows)), 9)):
        write(f"data/ann/{9 - number}.csv", rows.iloc[part])
    account = json.loads(command("check", "data", "--json"))["devices"]["ann"]
    assert account["worn_seconds"] == pytest.approx(1200, abs=30)
    ((_, own),) = plain_study("data", {}).signals(needs_labels=False)
    first = pd.Timestamp(START).timestamp()
    found = own.between(first + 596, first + 604)
    np.testing.assert_allclose(found.values, rows[AXES][7450:7550], atol=1e-6)
    np.testing.assert_allclose(found.times - first, np.arange(7450, 7550) / RATE, atol=1e-5)


def test_a_repeated_row_is_rest_unless_its_label_means_movement():
    rows = day(2 * [("sit", 120), ("walk", 120)])
    for first in (250, 1750):
        rows.loc[first : first + 749, AXES] = rows.loc[first, AXES].to_numpy(float)
    write("data/ann/day.csv", rows)
    frame, said = heard(lambda: fedsense.read("data"))
    assert len(frame) == len(rows) and said.count("repeats one row") == 1
    assert (frame["label"].value_counts() / RATE).to_dict() == {"sit": 240, "walk": 180}


def test_a_device_whose_sensor_is_stuck_is_a_suspect_and_the_run_goes_on():
    settings = write_study("study", people=6)
    edit("study/p3/day.csv", lambda rows: rows.assign(acc_x=0.1, acc_y=0.2, acc_z=0.97))
    summary = train(settings)
    assert list(summary["suspect_devices"]) == ["p3"] and summary["device_accuracy"]["p0"] > 0.9


@pytest.mark.parametrize("settings", [{"sample_rate": 20}, {"channels": "z,x", "units": "m/s2"}])
def test_a_sensors_own_file_is_parsed_once_and_gives_what_parsing_again_would(monkeypatch, settings):
    Path("data/ann").mkdir(parents=True)
    Path("data/ann/a.bin").write_bytes(geneactiv(pages=9))
    parsed = fedsense.read("data", cache_dir="first", **settings)
    monkeypatch.setattr(signal, "DERIVED_FROM", 1)
    fedsense.read("data", cache_dir="second")
    monkeypatch.setattr(parsing.Parser, "parse", None)
    pd.testing.assert_frame_equal(fedsense.read("data", cache_dir="second", **settings), parsed, atol=1e-4)
