"""Smoothing, ranges, totals, and scoring the time that they cover."""

import io
import json
import shutil
from itertools import groupby, pairwise
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedsense
from fedsense.model.spans import Span, merged, smoothed
from tests.helpers import command, edit, rows_of, train


def spans(labels, run=0):
    return [Span(at, at + 2, label, 1, run) for at, label in enumerate(labels)]


def test_merging_by_hand():
    given = [
        Span(0, 10, "a", 1),
        Span(5, 15, "a", 0.5),
        Span(10, 20, "b", 0.2),
        Span(40, 50, "b", 0.4, segment=1),
    ]
    assert [span[:4] for span in merged(given)] == [
        (0, 12.5, "a", 0.75),
        (12.5, 20, "b", 0.2),
        (40, 50, "b", 0.4),
    ]
    assert [span[:2] for span in merged([Span(0, 2, "a", 1), Span(10, 12, "b", 1)])] == [(0, 6), (6, 12)]


def test_smoothing_removes_flicker_keeps_the_boundary_and_stops_at_a_gap():
    found = list(smoothed([*spans("aabaaabbbcbb"), *spans("c", run=1)], 4))
    assert "".join(span.label for span in found) == "aaaaaabbbbbbc"
    assert found[2].confidence == pytest.approx(0.8, abs=1e-5)


@given(st.text("abc", max_size=30), st.integers(1, 12))
def test_smoothing_answers_every_window_no_later_than_half_its_length(labels, length):
    read = []
    for span in smoothed((read.append(span) or span for span in spans(labels)), length):
        assert read[-1].start <= span.start + length / 2 + 1
        assert span.label in labels[max(span.start - length // 2, 0) : span.start + length // 2 + 1]
    assert [span[:2] for span in smoothed(spans(labels), length)] == [span[:2] for span in spans(labels)]


def test_a_stream_is_smoothed_as_a_file_is(pooled, recordings):
    path = Path(shutil.copy(recordings / "ann/day-1.csv", "a.csv"))
    edit(path, lambda f: pd.concat([f[:1000], f[4000:4128], f[1128:]]).assign(time=f["time"].to_numpy()))
    model = fedsense.load_model(pooled)
    plain, smooth, live = (
        [p.label for p in model.predict_recording(source, smooth=seconds)]
        for source, seconds in ((path, 0), (path, 15), (io.BytesIO(path.read_bytes()), 15))
    )
    assert len(list(groupby(plain))) > 4 and smooth == live and len(smooth) == len(plain)
    assert [label for label, _ in groupby(smooth)] == ["standing", "walking", "running"]


@pytest.mark.parametrize("stride", [64, 300])
def test_ranges_and_totals_cover_the_time(pooled, recordings, stride):
    arguments = ("predict", pooled, recordings / "ann/day-1.csv", f"stride={stride}")
    ranges, totals = (
        rows_of(command(*arguments, "--merge")),
        rows_of(command(*arguments, "--totals", "--smooth", 9)),
    )
    assert all(first["end"] == second["start"] for first, second in pairwise(ranges))
    end = ((6000 - 128) // stride * stride + 128) / 50
    assert float(ranges[-1]["end"]) == pytest.approx(end) == sum(float(row["seconds"]) for row in totals)
    assert {row["label"]: float(row["seconds"]) for row in totals[:3]} == pytest.approx(
        dict.fromkeys(["standing", "walking", "running"], 40), abs=stride / 50 + 1
    )


def scored(*arguments):
    return json.loads(command("evaluate", *arguments, "--json"))


def test_evaluate_scores_the_ranges_that_predict_gives(pooled, recordings):
    found, right = scored(pooled, recordings), {}
    for device in ("ann", "bob", "cy"):
        rows = pd.read_csv(recordings / device / "day-1.csv")
        ranges = list(fedsense.load_model(pooled).predict_recording(recordings / device, merge=True))
        hits = [rows["label"][round(50 * r.start) : round(50 * r.end)] == r.label for r in ranges]
        right[device] = pd.concat(hits).mean()
    assert found["device_accuracy"] == pytest.approx(right) and 0.9 < found["accuracy"] < 1
    assert found["seconds"] + found["unanswered_seconds"] == pytest.approx(360)


def test_evaluate_by_hand(pooled, recordings):
    """One device walks for 12.8 s, of which a quarter is labelled as something that the model lacks."""
    rows = pd.read_csv(recordings / "ann/day-1.csv")[2000:2640].drop(columns="label")
    Path("data/=dee").mkdir(parents=True)
    rows.to_csv("data/=dee/walk.csv", sep=";", decimal=",", index=False)
    Path("data/=dee/walk.labels.csv").write_text("start,end,label\n40,49.6,Walking\n49.6,52.8,<b>hop\n")
    found = scored(pooled, "data", "-o", "page.html")
    assert found["classes"] == found["answers"] == ["walking", "<b>hop"] and found["confusion"] == [
        [9.6, 0],
        [3.2, 0],
    ]
    assert found["device_accuracy"] == {"=dee": pytest.approx(0.75)} and found["macro_f1"] == pytest.approx(
        3 / 7
    )
    assert "does not know <b>hop" in found["warnings"][0] and "<b>" not in Path("page.html").read_text()
    assert "75.0% of 13 s" in command("evaluate", pooled, "data")
    with pytest.raises(fedsense.FedsenseError, match=r"page\.html exists"):
        scored(pooled, "data", "-o", "page.html")


def test_a_clock_that_steps_back_keeps_its_labels_apart(pooled, recordings):
    edit(shutil.copy(recordings / "ann/day-1.csv", "a.csv"), lambda f: f.assign(time=f["time"] % 40))
    assert scored(pooled, "a.csv")["accuracy"] == 1


def test_evaluate_takes_some_devices_and_refuses_what_cannot_be_scored(pooled, recordings):
    assert list(
        scored(pooled, recordings, "holdout-devices=bob,cy", "exclude-devices=cy")["device_accuracy"]
    ) == ["bob"]
    with pytest.raises(fedsense.FedsenseError, match="no labels to score by"):
        scored(pooled, recordings, "label-column=none")
    train(strategy="feduhd", dataset="recordings", data_dir=recordings, label_column="none", output_dir="run")
    with pytest.raises(fedsense.FedsenseError, match="clusters have no names"):
        scored("run", recordings)
