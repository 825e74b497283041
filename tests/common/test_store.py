import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import fedsense
from common.device_data import OTHER
from common.errors import FedsenseError
from common.store import tensor_file
from common.store.atomic import replacing
from common.store.cache import Cache
from fedsense.model.reading import plain_study
from fedsense.store.device_state import DeviceState
from tests.days import RATE, TAUGHT, day, write
from tests.helpers import ROOT, train

FIXTURES = ROOT / "tests/fixtures/format-1"


def test_a_failed_write_leaves_the_old_file():
    Path("file").write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(Path("file")) as file:
        file.write(b"new")
        _ = 1 / 0
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


def test_a_file_of_another_kind_or_a_later_version_is_named(monkeypatch):
    tensor_file.save(Path("a"), "checkpoint", {"x": np.arange(6).reshape(2, 3).T}, {})
    assert tensor_file.load(Path("a"), "checkpoint")[0]["x"].tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises(FedsenseError, match="is a fedsense checkpoint, not a model"):
        fedsense.load_model("a")
    monkeypatch.setattr(tensor_file, "FORMAT_VERSION", 0)
    with pytest.raises(FedsenseError, match="Upgrade fedsense"):
        tensor_file.load(Path("a"), "checkpoint")


def test_device_state_keeps_two_rounds_and_three_runs():
    for run in "abcde":
        for server_round in range(1, 6):
            DeviceState(Path("state"), run, "../pi", server_round - 1).save(
                server_round, {"n": np.array([server_round])}
            )
    assert sorted(path.name for path in Path().rglob("*.safetensors")) == sorted(
        ["round-4.safetensors", "round-5.safetensors"] * 3
    )
    assert DeviceState(Path("state"), "e", "../pi", 4).load()["n"] == [4]


def test_the_cache_mends_damage_and_prunes_the_least_recently_used():
    cache, calls = Cache(Path("cache"), budget_bytes=25_000), []

    def fetch(key):
        return cache.fetch("x", key, lambda: calls.append(key) or ({"a": np.full(10_000, key, "int8")}, {}))[
            0
        ]["a"][0]

    assert [fetch(key) for key in (1, 2, 3, 4, 1)] == [1, 2, 3, 4, 1] and calls == [1, 2, 3, 4]
    cache.path("x", 4).write_bytes(b"damaged")
    assert fetch(4) == 4
    cache.prune()
    assert len(list(Path("cache/entries").iterdir())) == 4  # a run may still be using them
    for key in (1, 2, 3, 4):
        os.utime(cache.path("x", key), (key, key))
    fetch(1)
    cache.prune()
    assert [key for key in (1, 2, 3, 4) if cache.path("x", key).exists()] == [1, 4]


@pytest.mark.parametrize("name", ["fedrepa", "feduhd", "feduhd-paper"])
def test_format_version_1_still_predicts_and_resumes(name):
    data = np.load(FIXTURES / "data.npz")
    model = fedsense.load_model(FIXTURES / name)
    labels, confidence = model.predict_with_confidence(data["x_test"])
    expected = np.load(FIXTURES / name / "predictions.npz")
    assert labels.tolist() == expected["labels"].tolist()
    np.testing.assert_allclose(confidence, expected["confidence"], atol=1e-3)

    shutil.copytree(FIXTURES / name, "run")
    events = []
    summary = train(
        output_dir="run", resume=True, data_dir=FIXTURES / "data.npz", num_rounds=4, events=events
    )
    assert summary["rounds"] == 4 and not [event for event in events if event["event"] == "note"]


@pytest.mark.parametrize("name", ["pooled", "noisy-pooled", "feduhd", "noisy-feduhd", "fedali"])
def test_a_model_of_format_2_answers_as_it_did(name):
    folder = FIXTURES.with_name("format-2") / "models"
    model, x = fedsense.load_model(folder / f"{name}.safetensors"), np.load(FIXTURES / "data.npz")["x_test"]
    found = [model.predict_index(x), model.predict_with_confidence(x)[1]]
    np.testing.assert_allclose(found, np.load(folder / "expected.npz")[name], atol=1e-3)


@pytest.mark.parametrize("name", ["kmeans", "simclr", "fedproto"])
def test_a_rivals_model_of_format_3_answers_as_it_did(name):
    folder = FIXTURES.with_name("format-3") / "rivals"
    model, x = fedsense.load_model(folder / f"{name}.safetensors"), np.load(FIXTURES / "data.npz")["x_test"]
    found = [model.predict_index(x), model.predict_with_confidence(x)[1]]
    np.testing.assert_allclose(found, np.load(folder / "expected.npz")[name], atol=1e-3)


@pytest.mark.parametrize("version", [3, 4])
def test_a_model_of_a_later_format_answers_as_it_did_and_adapts(version):
    folder = FIXTURES.with_name(f"format-{version}")
    model, expected = fedsense.load_model(folder / "pooled.safetensors"), np.load(folder / "expected.npz")
    found = model.judge(expected["windows"])._asdict()
    for name in ("outputs", "confidence", "doubt"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-3)
    assert model.adapt(expected["windows"]).labels == tuple(model._stored.timing.bout_seconds)


@pytest.mark.parametrize("name", ["fedrepa", "feduhd"])
def test_a_run_of_format_3_answers_and_resumes_as_it_did(name):
    folder, data = FIXTURES.with_name("format-3"), FIXTURES / "recordings"
    expected = np.load(folder / "runs-expected.npz")
    shutil.copytree(folder / f"{name}-run", "run")
    found = list(fedsense.load_model("run").predict_recording(data / "ann"))
    assert [each.label for each in found] == expected[f"{name}-labels"].tolist()
    np.testing.assert_allclose([each.confidence for each in found], expected[f"{name}-confidence"], atol=1e-3)
    train(output_dir="run", resume=True, data_dir=data, num_rounds=4)
    found = fedsense.load_model("run").predict_recording(data / "ann")
    is_close = np.isclose([each.confidence for each in found], expected[f"{name}-resumed"], atol=0.01)
    assert is_close.sum() >= 13  # of 14: a model that is finished today has today's out-of-distribution score


def test_reviewed_labels_and_withdrawals_of_format_4_still_count():
    shutil.copytree(FIXTURES.with_name("format-4") / "study", "study")
    write("study/ann/day.csv", day(TAUGHT, 0, "2026-05-04 10:00").drop(columns="label"))
    write("study/bob/day.csv", day(TAUGHT, 1))
    ((person, signal),) = plain_study(Path("study"), {}).signals(needs_labels=True)
    index = signal.index
    seconds = {name: index.lengths[index.labels == at].sum() / RATE for at, name in enumerate(index.classes)}
    assert person.name == "ann" and seconds == {"sit": 60, "walk": 60}
    assert index.lengths[index.truths == OTHER].sum() == 20 * RATE
