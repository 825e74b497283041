"""What a model says of a day: bouts, unknown, and time that was not worn."""

import io
import json
from collections import Counter
from pathlib import Path

import pytest

import fedsense
from fedsense.model.over_time import MOST_DELAY
from tests.days import RATE, TAUGHT, WINDOW, day, windows_of, write, write_study
from tests.helpers import cli, command, rows_of, train

WITH_STAIRS = [("walk", 60), ("stairs", 120), ("sit", 60), ("run", 60)]


def seconds_of(model, rows, **how):
    seconds = Counter()
    for start, end, label, _ in model.predict_recording(rows, merge=True, **how):
        seconds[label] += end - start
    return seconds


def test_a_slip_is_no_bout_but_plain_predict_shows_it(taught):
    model, rows = fedsense.load_model(taught), day([("walk", 60), ("run", 1.5), ("walk", 60), ("sit", 30)], 9)
    bouts = list(model.predict_recording(rows, merge=True))
    assert [bout.label for bout in bouts] == ["walk", "sit"] and bouts[0].end == pytest.approx(121.5, abs=2)
    alone = [each.label for each in model.predict_recording(rows)]
    assert len(alone) == (len(rows) - WINDOW) // (WINDOW // 2) + 1 and set(alone[40:55]) != {"walk"}


@pytest.mark.slow
def test_short_bouts_are_learnt_also_from_secure_sums():
    settings = write_study("study", 10 * [("sit", 60), ("walk", 8)], people=3)
    plain, masked = (
        fedsense.load_model(train(settings, secure_sum=own)["output_dir"]) for own in (False, True)
    )
    assert plain._stored.timing.bout_seconds == masked._stored.timing.bout_seconds == {"sit": 50, "walk": 9}


def test_a_stream_ends_as_its_file_does_and_within_the_stated_delay(taught):
    model, text = fedsense.load_model(taught), day(3 * TAUGHT, 9).to_csv(index=False)
    lines, given = text.splitlines(keepends=True), []

    class Live(io.TextIOBase):
        def readline(self, size=-1):
            given.append(None)
            return lines[len(given) - 1] if len(given) <= len(lines) else ""

    heard = [(bout, len(given) / RATE) for bout in model.predict_recording(Live(), merge=True)]
    Path("day.csv").write_text(text)
    filed = list(model.predict_recording("day.csv", merge=True))
    assert [bout[:3] for bout, _ in heard] == [bout[:3] for bout in filed] and len(filed) == 9
    assert max(now - bout.end for bout, now in heard) <= MOST_DELAY + 2 * WINDOW / RATE


def test_an_activity_that_was_not_taught_is_unknown_and_evaluate_counts_that_right(taught):
    write("new/p9/day.csv", day(WITH_STAIRS, 9))
    found = json.loads(command("evaluate", taught, "new", "--json"))
    assert found["taught_accuracy"] > 0.95 and found["other_unknown_share"] > 0.9
    assert found["other_seconds"] == pytest.approx(120, abs=0.1)
    both = found["taught_accuracy"] * (found["seconds"] - 120) + found["other_unknown_share"] * 120
    assert found["accuracy"] == pytest.approx(both / found["seconds"], abs=1e-3)


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.slow
def test_unlabelled_time_teaches_unknown_and_costs_the_taught_nothing(secure):
    settings = write_study("study", TAUGHT + 2 * WITH_STAIRS)
    for path in Path("study").glob("*/day.csv"):
        rows = day(TAUGHT + 2 * WITH_STAIRS, int(path.parent.name[1]))
        write(path, rows.assign(label=rows["label"].where(rows["time"] < 180)))
    model = fedsense.load_model(train(settings, secure_sum=secure)["output_dir"])
    stairs = windows_of(day([("stairs", 120)], 9))
    assert model.labels == ("run", "sit", "walk") and (model.predict(stairs) == "unknown").mean() > 0.95
    wanted = {"walk": 60, "unknown": 120, "sit": 60, "run": 60}
    assert seconds_of(model, day(WITH_STAIRS, 9)) == pytest.approx(wanted, abs=4)
    assert (model.adapt(windows_of(day(WITH_STAIRS, 9))).predict(stairs) == "unknown").mean() > 0.95
    assert (model.adapt(stairs[:20], ["stairs"] * 20).predict(stairs[20:]) == "stairs").mean() > 0.9


def test_an_hour_on_a_table_is_not_worn_but_an_hour_of_sitting_is(taught):
    rows = day([("walk", 60), ("table", 3600), ("sit", 3700), ("table", 600)], 9)
    seconds = seconds_of(model := fedsense.load_model(taught), rows)
    assert seconds["not-worn"] == pytest.approx(3600, abs=15) and seconds["sit"] > 3650
    assert seconds_of(model, rows, smooth=10)["not-worn"] == seconds["not-worn"]


@pytest.mark.slow
def test_time_on_a_table_is_neither_trained_on_nor_adapted_to(taught):
    settings = write_study("study", people=3)
    before = train(settings)["devices"]["p0"]["train"]
    write("study/p0/day.csv", day([*2 * TAUGHT, ("table", 3700)]))
    summary = train(settings)
    assert summary["devices"]["p0"]["train"] == pytest.approx(before, abs=8)
    assert "so it was not worn" in " ".join(summary["warnings"])
    write("mine/day.csv", day([("table", 3700)]))
    assert "it was not worn" in cli("adapt", taught, "mine", "-o", "own.safetensors", code=1).stderr


def test_a_sensor_worn_elsewhere_is_said_to_be_unlike_the_training_data(taught):
    rows = day(TAUGHT, 9)
    write("turned.csv", rows.assign(acc_x=-rows["acc_y"], acc_y=rows["acc_z"], acc_z=-rows["acc_x"]))
    assert (
        "of turned.csv is unlike the training data" in cli("predict", taught, "turned.csv", "--totals").stderr
    )
    done = cli("predict", taught, write("usual.csv", rows), "--totals")
    assert not done.stderr and {row["label"] for row in rows_of(done.stdout)} == {"sit", "walk", "run"}


def test_adapting_keeps_an_even_sample_of_any_length_of_time(taught, monkeypatch):
    monkeypatch.setattr("fedsense.model.wearer.MOST_KEPT", 100)
    write("mine/day.csv", day(5 * TAUGHT, 9).drop(columns="label"))
    assert "Adapted to 88 windows" in command("adapt", taught, "mine", "-o", "own.safetensors")  # 702 / 8
