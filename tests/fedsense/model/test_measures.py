"""The diary without a model, and the ways in which one with a model could mislead."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedsense
from fedsense.model.diary.epochs import EPOCH, measured
from fedsense.model.diary.gravity import fit_to_gravity
from fedsense.model.diary.sleep import nights_in, rests_in
from fedsense.model.reading import plain_study
from tests.days import TAUGHT, day, write
from tests.helpers import ROOT, cli, command

AXES = ["acc_x", "acc_y", "acc_z"]
RATE = 10


def directions(count, seed=0):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def wrist(start, parts):
    """Each part has minutes, mg beyond gravity, and the seconds for which the arm keeps a posture."""
    values = []
    for seed, (minutes, vigour, hold) in enumerate(parts):
        postures = directions(60 * minutes // hold, seed)
        postures[:, 2] = abs(postures[:, 2]).clip(0.2) * (-1) ** np.arange(len(postures))
        postures /= np.linalg.norm(postures, axis=1, keepdims=True)
        rows = postures.repeat(hold * RATE, axis=0)
        values.append(rows * (1 + np.c_[np.arange(len(rows)) % 2] * vigour / 500))
    values = np.concatenate(values)
    values += np.random.default_rng(0).normal(0, 0.001, values.shape)
    times = pd.date_range(start, periods=len(values), freq=f"{1000 // RATE}ms")
    return pd.DataFrame(values, columns=AXES).assign(time=times)


EVENING_AND_NIGHT = [(10, 70, 10), (15, 200, 10), (5, 600, 10), (30, 0, 20), (180, 0, 1200), (20, 0, 20)]


def store(path, rows):
    Path(path).parent.mkdir(parents=True)
    rows.to_parquet(path)


def table(name):
    return pd.read_csv(Path("out", name))


def test_a_first_day_without_a_model():
    for name in ("ann", "bob", "cy"):
        store(
            f"study/{name}/a.parquet",
            wrist("2026-05-04 22:30", EVENING_AND_NIGHT[: 6 if name == "ann" else 5]),
        )
    Path("study/dee").mkdir()
    Path("study/participants.csv").write_text("id,placement\nann,left wrist\nbob,thigh\ncy,\ndee,wrist\n")
    done = cli(
        "diary", "study", "-o", "out", "valid-hours=1", "file-pattern={device}/*.parquet", without="torch"
    )
    assert "It is not known where cy wore the sensor" in done.stderr

    measures = table("measures.csv").set_index(["participant", "date"]).drop(columns="device")
    enmo = (10 * 70 + 15 * 200 + 5 * 600) / 90
    assert measures.loc["ann", "2026-05-04"].tolist() == pytest.approx([enmo, 60, 10, 15, 5], abs=0.7)
    assert measures.loc[["bob", "cy"]].dropna(axis=1).columns.tolist() == ["enmo_mg"]
    (night,) = table("nights.csv").itertuples()
    assert (night.participant, night.start[:16], night.end[:16]) == (
        "ann",
        "2026-05-04T23:30",
        "2026-05-05T02:30",
    )
    assert night.sleep_minutes == pytest.approx(180, abs=0.5)
    assert set(table("bouts.csv").query("participant == 'ann'")["label"]) == {"awake", "sleep"}

    summary = table("summary.csv").set_index("participant")
    assert summary["valid_days"].to_dict() == {"ann": 2, "bob": 2, "cy": 2, "dee": 0}
    # The second day has no vigorous minute, and counts as 0.
    assert summary.loc["ann", ["vigorous_minutes", "sleep_minutes"]].tolist() == pytest.approx(
        [2.5, 90], abs=0.2
    )
    assert "dee was excluded: no readable recording" in Path("out/methods.md").read_text()


def test_calibration_finds_planted_errors_or_leaves_the_signal_alone():
    gains, offsets = np.array([1.05, 0.95, 1.02]), np.array([0.05, -0.05, 0.03])
    fit = fit_to_gravity((directions(200) - offsets) / gains)
    np.testing.assert_allclose([fit.gains, fit.offsets], [gains, offsets], atol=1e-6)
    assert fit.error_before > 0.02
    one_side = fit_to_gravity(1.03 * abs(directions(200)))
    assert one_side.gains.tolist() == [1, 1, 1]
    assert str(one_side).endswith("too few postures; its error is 30.0 mg")


def test_a_quiet_evening_and_a_nap_are_no_part_of_the_night():
    minutes = [(-600, -540), (-50, -42), (0, 200), (240, 420)]
    epochs = np.zeros(24 * 720, EPOCH)
    epochs["start"] = 5 * np.arange(len(epochs)) - 12 * 3600
    epochs["seconds"] = 5
    is_moving = np.searchsorted(60 * np.ravel(minutes), epochs["start"], side="right") % 2 == 0
    epochs["angle"] = is_moving * 20 * (-1) ** np.arange(len(epochs))
    assert (rests_in(epochs) / 60).tolist() == [[*pair] for pair in minutes]
    (night,) = nights_in(epochs, lambda _: "monday")
    assert ((night.sleep / 60).tolist(), night.minutes) == ([[0, 200], [240, 420]], 380)


@pytest.mark.slow
def test_enmo_and_rest_agree_with_wristpy():
    rows = wrist("2026-05-04 22:30", EVENING_AND_NIGHT)
    store("study/ann/a.parquet", rows)
    ((_, signal),) = plain_study("study", {}).signals(needs_labels=False)
    ours = measured(signal, calibrates=False).epochs
    peer = [ROOT / ".venv-peers/bin/python", ROOT / "benchmarks/peers.py", "wristpy", "study/ann/a.parquet"]
    theirs = json.loads(subprocess.run(peer, capture_output=True, check=True).stdout)
    np.testing.assert_allclose(ours["enmo"], theirs["enmo"], atol=0.01)
    (night,) = nights_in(ours, lambda _: "")
    ends = [pd.Timestamp(moment).timestamp() for moment in theirs["nights"][0]]
    assert [night.sleep.min(), night.sleep.max()] == pytest.approx(ends, abs=600)


@pytest.mark.parametrize("signs", [(-1, 1, 1), (1, -1, 1), (-1, -1, 1)])
def test_a_sensor_that_was_worn_another_way_round_is_turned_back(taught, signs):
    rows = day(2 * TAUGHT, 9)
    write("as-worn/ann/a.csv", rows)
    rows[AXES] *= signs
    write("turned/ann/a.csv", rows)
    with pytest.warns(UserWarning, match="another way round"):
        turned = fedsense.evaluate(taught, "turned")
    assert turned["confusion"] == fedsense.evaluate(taught, "as-worn")["confusion"]


def test_a_flagged_days_activities_stay_out_of_the_summary():
    for number in range(4):
        write(f"study/p{number}/a.csv", day(TAUGHT, number, "2026-05-04 10:00"))
    fedsense.run(strategy="pooled", data_dir="study", window=32, placement="wrist", output_dir="run")
    Path("study/participants.csv").write_text("id,placement\np0,wrist\np1,thigh\np2,wrist\np3,wrist\n")
    command("diary", "run", "study", "-o", "out", "valid-hours=0.01")
    assert table("wear.csv")["flag"].fillna("").tolist() == ["", "the model is for the wrist", "", ""]
    summary = table("summary.csv")
    assert summary["walk_minutes"].isna().tolist() == [False, True, False, False]
    assert summary["enmo_mg"].notna().all()
