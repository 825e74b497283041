"""A changed key changes the run, or is named as having no effect. Never both, and never neither."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from common.arrays import digest
from common.errors import FedsenseError
from common.settings import RecordingOptions, Settings
from fedsense.config.idle_keys import idle_keys_warning, overruled_warning
from fedsense.config.keys import built_in_keys
from fedsense.config.resolve import with_defaults
from fedsense.registry import METHODS, method_class
from fedsense.store.run_folder import open_model
from tests.helpers import model_arrays, sine_windows, train, write_recordings

# These say where, how fast and how patiently a run goes, or which run it is. Each has tests of its own.
OPERATIONAL = {
    "strategy", "dataset", "data-dir", "output-dir", "cache-dir", "resume", "init-model", "threads",
    "workers", "accelerator", "round-timeout", "join-timeout", "collect-for",
}  # fmt: skip
# Another value for each key. Where a list is given, the first that the run does not have already.
CHANGES = {
    "preset": ["paper", "best"], "seed": 1, "num-rounds": 4, "fraction-train": 0.5, "min-clients": 99,
    "evaluate-every": 1, "evaluate-on": "validation", "min-count": 9, "exclude-devices": "0",
    "link-noise": 0.5, "packet-loss": 0.5, "bit-flips": 0.1,
    "secure-sum": True, "dp-epsilon": 3, "dp-delta": 1e-3,
    "dp-unit": "device", "classes": "0,1,2",
    "partition": "subject", "alpha": 5, "num-clients": 3, "holdout-fold": 2,
    "orientation": "any", "triads": "acc_y,acc_x,acc_z", "window": 16, "stride": 32, "sample-rate": 25,
    "features": ["computed", "provided"], "scaling": "centre", "image-encoder": "dinov2-small",
    "image-size": 64, "encoder-weights": "own.safetensors", "file-pattern": "{device}/day-1.csv",
    "logger": "sensorlog", "skip-rows": 3, "channels": "acc_x,acc_y", "columns": "a,b,c,d,e",
    "time-column": "none", "label-column": "none", "sensor-column": "label", "label-file": "ranges.csv",
    "label-columns": "label,start,end", "time-unit": "ms", "date-order": "month-first", "encoding": "utf-16",
    "label-map": "walking:running", "units": "mg", "timezone": "Europe/Paris", "placement": "hip",
    "cross-validate": [False, True],
    "max-gap": 2, "holdout-fraction": 0.4, "holdout-devices": "ann", "self-labelling": 0,
    "network": ["sensor-cnn", "sensor-views"], "local-epochs": 2, "batch-size": 5,
    "optimiser": ["adam", "sgd"], "learning-rate": 0.002, "momentum": [0.5, 0.7], "weight-decay": 0.05,
    "clip-norm": 0.01, "augment": 0.3, "pooled-head": [False, True], "fixed-features": [False, True],
    "head-shrinkage": 0.5, "logit-adjustment": True, "prototype-samples": 1, "relation-loss": False,
    "contrast-loss": False, "trust": False, "trust-aggregation": False, "sam": "encoder", "sam-rho": 0.5,
    "lambda-rel": 100, "lambda-proto": 3, "relation-temperature": 0.1, "contrast-temperature": 1,
    "cache-momentum": 0.1, "trust-floor": 1, "trust-support": 1, "trust-coverage": 2, "beta": 3,
    "deviation-scale": 30, "num-clusters": 3, "dimension": 64, "projection-seed": 5, "directions": 4,
    "anchor": 2, "device-prior": 40, "local-steps": [1, 3],
    "removal": ["last-assignment", "off"], "neighbours": 1,
    "neighbours-growth": 30, "min-neighbours": 6, "start-factor": 2, "start": ["local", "shared"],
    "revive": [False, True], "wire-bits": 2,
    "cluster-price": 0.5, "unknown-quantile": 0.3, "proximal-mu": 1, "server-learning-rate": 0.1,
    "dyn-alpha": 0.1, "moon-mu": 5, "projection-size": 8, "prototype-weight": 3, "calibration-tau": 3,
    "gps-rho": 2, "control-step": 0.5,
    "contrast-rate": 1, "alignment-weight": 0.7, "bank-decay": 0.5, "num-malicious": 3,
    "view-strength": 0.2, "corruption": 0.1, "target-decay": 0.5, "cluster-temperature": 1,
}  # fmt: skip
# These act only on what this data lacks, or on diaries. Each has tests of its own.
NEED_OTHER_FILES = {"columns", "label-columns", "date-order", "timezone", "placement"}
# These act before any method does, so three methods stand for all.
ALIKE_FOR_ALL = {
    "seed",
    "preset",
    "evaluate-on",
    "holdout-fold",
    "orientation",
    "exclude-devices",
    "min-clients",
    "dp-unit",
}
FIGURES = ("confusion", "bytes_up", "privacy", "devices")


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """Noisy windows of six people, most of them without a label."""
    rng, arrays = np.random.default_rng(0), {"channel_names": ["acc_x", "acc_y", "acc_z"]}
    for side, count in (("train", 168), ("test", 48)):
        y = np.arange(count) // 7 % 4
        x = sine_windows(y, rng) + rng.normal(0, 1.5, (count, 3, 32))
        y[(np.arange(count) % 5 > 1) & (side == "train")] = -1
        arrays |= {f"x_{side}": x, f"y_{side}": y, f"subject_{side}": np.arange(count) % 6}
    np.savez(path := tmp_path_factory.mktemp("skewed") / "data.npz", **arrays)
    return {"dataset": "arrays", "data-dir": path, "num-clients": 6}


def outcome(settings):
    """Return a digest of all that a run gives, or its error; and what it says of idle keys."""
    events = []
    try:
        summary = train(settings, events=events, workers=1, output_dir="run")
        arrays, rate = model_arrays(summary), open_model(Path("run")).federation.layout.sample_rate
        if not any(name.startswith("posture") for name in arrays):
            arrays.pop("triads", None)  # it is stored, also where nothing uses it
        scored = [("evaluation" in e["record"], e["record"].get("loss")) for e in events if "record" in e]
    except FedsenseError as error:
        return str(error), ""
    found = digest(
        *(arrays[name] for name in sorted(arrays)), [summary.get(name) for name in FIGURES], scored, rate
    )
    return found, "".join(event["text"] for event in events if event.get("is_about_keys"))


def faults(settings, keys):
    usual, said = outcome(settings)
    assert said == ""
    stored, idle, found = open_model(Path("run")), {}, []
    for key in keys:
        shutil.rmtree("run", ignore_errors=True)
        value = next(v for v in np.atleast_1d(CHANGES[key]).tolist() if v != stored.settings.flat().get(key))
        with suppress(FedsenseError):
            changed = with_defaults(settings | {key: value})
            if key in re.findall(
                r"[\w-]+", idle_keys_warning(changed, stored.federation.layout, is_simulated=True) or ""
            ):
                idle[key] = value
                continue
        found += [f"{key} changes nothing, and is not named"] * (outcome(settings | {key: value})[0] == usual)
    shutil.rmtree("run", ignore_errors=True)
    idle.pop("num-rounds", None)  # rounds in which nothing happens are still listed
    result, said = outcome(settings | idle)
    found += [f"one of these has an effect: {said}"] * (
        result != usual or not all(key in said for key in idle)
    )
    return "; ".join(found)


def test_every_key_has_another_value_to_try():
    assert CHANGES.keys() | OPERATIONAL == set(built_in_keys())


@pytest.mark.slow
@pytest.mark.parametrize("strategy", METHODS)
def test_each_key_acts_or_is_named(skewed, strategy):
    own = METHODS[strategy].options.own_keys()
    small = {
        "dimension": 128,
        "num-clusters": 40,
        "start-factor": 1,
        "batch-size": 2 if strategy == "krum" else 8,
    }
    settings = skewed | {"strategy": strategy, "num-rounds": 1 if strategy == "pooled" else 3}
    fixed = method_class(strategy).fixed
    keys = [key for key in (*Settings.own_keys(), *own) if key not in {*OPERATIONAL, *fixed}]
    if strategy not in ("fedrepa", "feduhd", "pooled"):
        keys = [key for key in keys if key not in ALIKE_FOR_ALL]
        settings |= {"preset": "paper", "num-rounds": 2} | dict.fromkeys({"local-epochs"} & {*own}, 1)
    assert faults(settings | {key: small[key] for key in own if key in small}, keys) == ""


def test_a_key_that_the_method_sets_itself_is_named():
    asked = {"strategy": "central", "num-clients": "20", "partition": "iid", "seed": 1}
    assert overruled_warning(asked) == "strategy=central ignores num-clients."
    assert overruled_warning(asked | {"strategy": "fedavg"}) is None


@pytest.mark.slow
def test_each_key_of_feduhds_paper_acts(skewed):
    settings = skewed | {"strategy": "feduhd", "preset": "paper", "dimension": 128, "num-rounds": 4}
    settings |= {"neighbours": 3, "min-neighbours": 3}
    assert faults(settings, ["neighbours", "neighbours-growth", "min-neighbours"]) == ""


@pytest.mark.slow
def test_each_key_of_recordings_acts_or_is_named(tmp_path):
    folder = write_recordings(tmp_path / "data")
    frame = pd.read_csv(folder / "ann/day-1.csv")
    frame.drop(range(500, 550)).to_csv(folder / "ann/day-2.csv", index=False)
    keys = [*RecordingOptions.own_keys(), "partition", "alpha", "window", "stride", "sample-rate"]
    settings = {"strategy": "pooled", "data-dir": folder, "num-rounds": 1}
    assert faults(settings, [key for key in keys if key not in NEED_OTHER_FILES]) == ""


def test_dp_delta_sizes_the_noise(windows):
    def noise(delta):
        events = []
        private = {"strategy": "pooled", "dp-epsilon": 1, "dp-unit": "window", "dp-delta": delta}
        assert train(windows, private, events=events)["privacy"]["delta"] == delta
        (text,) = (event["text"] for event in events if "noise of about" in event.get("text", ""))
        return int(text.partition("noise of about ")[2].split()[0])

    assert noise(1e-12) > 1.5 * noise(1e-3)
