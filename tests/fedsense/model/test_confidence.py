"""Probabilities, `unknown`, and the same answers from ONNX."""

from pathlib import Path

import numpy as np
import pytest

import fedsense
from tests.helpers import ROOT, command, train


def strange(windows):
    noise = np.random.default_rng(0).normal(size=windows.shape)
    return np.concatenate(
        [noise, noise + windows.mean(axis=2, keepdims=True), 9.81 * windows, windows / 9.81, 0 * windows]
    )


@pytest.mark.parametrize(
    "settings",
    [{"strategy": "pooled"}, {}, {"strategy": "fedavg", "preset": "paper"}],
    ids=["pooled", "best", "paper"],
)
def test_noise_and_other_units_are_unknown_and_ordinary_windows_are_not(recordings, wearer, settings):
    summary = train(settings, dataset="recordings", data_dir=recordings, holdout_devices="ann")
    model, (windows, _) = fedsense.load_model(summary["output_dir"]), wearer
    labels, confidence = model.predict_with_confidence(strange(windows))
    is_unknown = labels == "unknown"
    # `paper` has only the public bounds, and a few windows of noise show some structure by chance.
    assert is_unknown.mean() >= (0.95 if "preset" in settings else 1)
    np.testing.assert_allclose(np.median(confidence), 0.25, atol=1e-3)
    (indices, probabilities) = model.predict_index(windows), model.predict_proba(windows)
    np.testing.assert_array_equal(indices, probabilities.argmax(axis=1))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(probabilities.max(axis=1), model.predict_with_confidence(windows)[1])
    assert model.predict_proba(windows[:0]).shape == (0, 4)


def test_a_model_of_format_1_is_never_unknown_and_gives_its_old_confidence():
    fixtures = ROOT / "tests/fixtures/format-1"
    model, x = fedsense.load_model(fixtures / "fedrepa"), np.load(fixtures / "data.npz")["x_test"]
    assert "unknown" not in model.predict(strange(x))
    expected = np.load(fixtures / "fedrepa/predictions.npz")["confidence"]
    np.testing.assert_allclose(model.predict_proba(x).max(axis=1), expected, atol=1e-3)


def test_confidence_is_calibrated_on_new_people():
    from common.settings import Settings
    from fedsense.research.datasets import watch

    model = fedsense.load_model(train(strategy="pooled", partition="subject")["output_dir"])
    test = watch.load(Settings(), for_features=False).test
    probabilities = model.predict_proba(test.x)
    accuracy = (probabilities.argmax(axis=1) == test.y).mean()
    assert accuracy > 0.8 and abs(probabilities.max(axis=1).mean() - accuracy) < 0.07
    assert (model.predict_index(test.x) < 0).mean() <= 0.01


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "feduhd"},
        pytest.param({"strategy": "pooled", "orientation": "any", "adapted": True}, marks=pytest.mark.slow),
        pytest.param({"strategy": "pooled", "window": 50}, marks=pytest.mark.slow),
        pytest.param({"strategy": "feduhd", "preset": "paper"}, marks=pytest.mark.slow),
        pytest.param({"strategy": "fedrepa", "adapted": True}, marks=pytest.mark.slow),
        pytest.param({"strategy": "fedrepa", "preset": "paper"}, marks=pytest.mark.slow),
        pytest.param({"strategy": "kmeans"}, marks=pytest.mark.slow),
        pytest.param({"strategy": "simclr"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
@pytest.mark.slow
def test_an_export_answers_alike(recordings, wearer, settings):
    own, windows = (
        {k: v for k, v in settings.items() if k != "adapted"},
        wearer[0][:, :, : settings.get("window")],
    )
    model = fedsense.load_model(train(own, dataset="recordings", data_dir=recordings)["output_dir"])
    if "adapted" in settings:
        model = model.adapt(windows, ["my own"] * 5 + [None] * 40)
    model.save("model.safetensors")
    command("export", "model.safetensors")
    exported, samples = fedsense.load_model("model.onnx"), np.concatenate([windows, strange(windows[::9])])
    assert exported.predict(samples).tolist() == model.predict(samples).tolist()
    assert exported.predict(samples[:1]) == model.predict(samples[:1])
    np.testing.assert_allclose(exported.predict_proba(windows), model.predict_proba(windows), atol=0.02)
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()
    with pytest.raises(fedsense.FedsenseError, match="ONNX file cannot be adapted"):
        exported.adapt(windows)
