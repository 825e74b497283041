"""A run's headline is what `evaluate` gives."""

from pathlib import Path

import pytest

import fedsense
from fedsense.report.wording import headline_figures
from tests.days import TAUGHT, day, windows_of, write, write_study
from tests.helpers import assert_same_answers, assert_same_model, train

BRISK = [*TAUGHT, ("walk", 2), ("sit", 9), ("run", 5), ("table", 20), ("walk", 11)]


@pytest.mark.parametrize("strategy", ["pooled", "feduhd", "fedrepa"])
def test_held_out_people_score_as_evaluate_scores_them(strategy):
    settings = write_study("study", BRISK) | {"strategy": strategy, "holdout-devices": "p3", "num-rounds": 2}
    summary = train(settings)
    found = fedsense.evaluate(summary["output_dir"], "study", holdout_devices="p3")
    headline = summary["named_accuracy" if strategy == "feduhd" else "final_accuracy"]
    assert headline == pytest.approx(found["accuracy"], abs=1e-3) and headline < 0.99
    assert summary["seconds_scored"] == pytest.approx(found["seconds"], abs=0.05)


def test_each_fold_is_scored_by_a_model_of_the_others_and_the_saved_one_has_seen_all():
    settings = write_study("study", BRISK, people=3)
    write("study/p2/day.csv", day([*BRISK, ("stairs", 100)], 2))  # which no other fold can teach
    summary = train(settings)
    assert (summary["scored_on"], summary["folds"], summary["wearers_are_new"]) == ("people", 3, True)
    assert summary["minutes_off"]["stairs"] == 1
    alone = train(settings, holdout_devices="p0")["final_accuracy"]
    assert summary["device_accuracy"]["p0"] == pytest.approx(alone, abs=0.015)
    assert_same_model(summary, train(settings, holdout_fraction=0))


@pytest.mark.parametrize(
    ("people", "secure", "side"), [(2, False, "later"), (5, True, "later"), (6, True, "people")]
)
@pytest.mark.slow
def test_too_few_devices_are_scored_on_their_later_time_and_give_the_same_model(people, secure, side):
    settings = write_study("study", people=people)
    summary, whole = train(settings, secure_sum=secure), train(settings, holdout_fraction=0)
    line = headline_figures(summary)["Accuracy"]
    assert summary["scored_on"] == side and ("new wearers will score lower" in line) == (side == "later")
    assert summary["seconds_scored"] == pytest.approx(people * (360 if side == "people" else 75), rel=0.05)
    assert sum(summary["accuracy_counts"].values()) == people and not summary["warnings"]
    assert_same_answers(summary, whole, windows_of(day(TAUGHT[:1], 9)))


def test_the_late_time_is_not_in_the_model_that_scores_it():
    settings = write_study("study", people=1)
    rows = day([("sit", 200), ("walk", 200), ("walk", 45), ("sit", 45)])
    swapped = rows["label"].map({"sit": "walk", "walk": "sit"})
    write("study/p0/day.csv", rows.assign(label=rows["label"].where(rows["time"] < 400, swapped)))
    assert train(settings)["final_accuracy"] < 0.15


@pytest.mark.slow
def test_a_stored_configuration_keeps_its_way_of_scoring():
    settings = write_study("study")
    for own, folds in (({}, 3), ({"holdout-fraction": 0.2}, None)):
        first = fedsense.run(settings | own)
        again = fedsense.run(Path(first.output_dir, "config.yaml"), output_dir="auto")
        assert again.summary.get("folds") == folds and again.accuracy == first.accuracy
        other = fedsense.run(first.output_dir / "config.yaml", output_dir="auto", holdout_devices="p0")
        assert list(other.summary["device_accuracy"]) == ["p0"]
    with pytest.raises(fedsense.FedsenseError, match="cross-validate is for strategy=pooled"):
        train(settings, cross_validate=True, strategy="feduhd")
