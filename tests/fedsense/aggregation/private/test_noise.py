import itertools
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fedsense
from common.device_data import Split
from common.errors import FedsenseError
from common.phases import SCORE
from common.steps import Task
from common.store.cache import Cache
from fedsense.aggregation.private.accounting import epsilon_of
from fedsense.aggregation.private.messages import Ask, Terms
from fedsense.aggregation.private.sealed import Codec
from fedsense.client_app import app
from fedsense.data.features import WindowFeatures, windows_of
from fedsense.runtime.request import Request, has_a_part
from tests.fedsense.aggregation.private.devices import is_sealed, silencing
from tests.helpers import command, differ, history, make_windows, slow, snapshot, train

WINDOW = {"dp_unit": "window", "dp_epsilon": 8, "secure_sum": True}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    path = make_windows(tmp_path_factory.mktemp("many") / "windows.npz", train=1200)
    return {"dataset": "arrays", "data-dir": path, "num-clients": 3, "stride": 128, "num-rounds": 6}


def with_window(split, window, label, tag):
    windows = np.concatenate([window[None], windows_of(split)[:]]).astype("f")
    return Split(
        WindowFeatures(windows) if isinstance(split.x, WindowFeatures) else windows, np.append(label, split.y)
    ), tag


@pytest.mark.parametrize("strategy", ["pooled", "feduhd"])
def test_one_window_moves_each_sum_by_no_more_than_its_bound(windows, monkeypatch, strategy):
    upload, rng, moves = Request._work, np.random.default_rng(0), {}

    def watched(self, method, step, config, loaders, arrays, finish):
        phase, data = self.phase, loaders[0]().with_classes(method.layout.classes)
        task = Task(method.settings, method.federation, data, config.server_round, None, Cache(Path("cache")))
        codec = Codec(step, Terms(participants=4, rho=1), arrays, "window")

        def whole_numbers(task):
            return codec.whole_numbers(codec._values(step.local(arrays, task)))

        side = "test" if phase == SCORE else "train"
        split, before = getattr(task.data, side), whole_numbers(task)
        usual = windows_of(split)[:1][0]
        for number, window in enumerate([usual, -1e6 * usual, 0 * usual, rng.normal(size=usual.shape)]):
            more, tag = with_window(split, window, number, f"{side} {number}")
            other = replace(task, data=replace(task.data, selection=tag, **{side: more}))
            for name, after in whole_numbers(other).items():
                field, key = codec.fields[name], (type(step).__name__, name)
                bound = field.norm / field.step + math.sqrt(field.size)
                moves[key] = max(moves.get(key, 0), np.linalg.norm(after - before[name]) / bound)
        # Its first label must not bring a device's other windows into a sum.
        blank = Split(split.x, np.full(len(split), -1))
        if side == "train" and not has_a_part(method, phase, replace(task.data, train=blank), 1):
            one = replace(task.data, train=with_window(blank, usual, 0, "")[0], selection="train 0")
            assert step.local(arrays, replace(task, data=one)).count == 1
        return upload(self, method, step, config, loaders, arrays, finish)

    monkeypatch.setattr(Request, "_work", watched)
    summary = train(windows, strategy=strategy, partition="iid", dp_unit="window", dp_epsilon=50, workers=1)
    assert not summary["missed_rounds"] and len({step for step, _ in moves}) == 6
    assert max(moves.values()) <= 1
    assert all(move > 0.5 for (_, name), move in moves.items() if name != "/zero")


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["feduhd", "pooled"])
def test_it_learns_and_the_model_serves_as_any_other(many, strategy):
    first, second = (train(many, WINDOW, strategy=strategy) for _ in range(2))
    data, model = np.load(many["data-dir"]), fedsense.load_model(first["output_dir"])
    assert (model.predict(data["x_test"]) == data["class_names"][data["y_test"]]).mean() > 0.7
    assert differ(first, second) and first["privacy"] | {"epsilon": 0} == {
        "epsilon": 0, "delta": 1e-5, "unit": "window", "secure_sum": True,
    }  # fmt: skip
    command("report", first["output_dir"])
    assert "but not what many of them show" in Path(first["output_dir"], "report.html").read_text()
    command("export", first["output_dir"])
    exported = fedsense.load_model(Path(first["output_dir"], "model.onnx"))
    assert (exported.predict(data["x_test"]) == model.predict(data["x_test"])).all()
    with pytest.raises(FedsenseError, match="trained with dp-epsilon"):
        model.adapt(data["x_test"])


def recording_releases(releases, handler=app):
    def record(message, context):
        if is_sealed(message) and context.node_config["device-id"] == "d0":
            spent = json.loads(Path("run/privacy.json").read_text())
            releases.append((message.metadata.message_type, Ask.read(message.content).terms.rho))
            assert sum(spent.values()) == pytest.approx(sum(rho for _, rho in releases))  # charged first
        return handler(message, context)

    return record


@pytest.mark.parametrize("unit", ["window", "device"])
def test_every_release_is_charged_and_so_is_a_retry(fleet, unit):
    releases, settings = (
        [],
        WINDOW | {"dp_unit": unit, "output_dir": "run", "classes": "sitting,standing,walking"},
    )
    failing = silencing(lambda name, server_round, *_: server_round == 2 and name > "d2")
    with pytest.raises(FedsenseError, match="resume=true"):
        fleet.run(recording_releases(releases, failing), **settings)
    assert "gets noise of about" in fleet.said and ("far too much" in fleet.said) == (unit == "device")
    summary = fleet.run(recording_releases(releases), resume=True, output_dir="run")
    assert [kind for kind, _ in releases] == [
        *["query.scale"] * 3,
        *["train"] * 4,
        "query.calibrate",
        "evaluate",
    ]
    training, held_out = sum(rho for _, rho in releases[:-1]), releases[-1][1]
    rho = max(training, held_out) if unit == "window" else training + held_out
    assert (
        7.7 < summary["privacy"]["epsilon"] == pytest.approx(epsilon_of(rho, 1e-5))
        and summary["privacy"]["epsilon"] <= 8
    )
    assert all(
        "similarity" not in record and "loss" not in record.get("evaluation", {}) for record in history("run")
    )


def test_a_finished_run_only_sends_its_model_again(fleet):
    fleet.run(output_dir="run", **WINDOW)
    before = snapshot("run")
    fleet.run(output_dir="run", resume=True)
    assert fleet.pushes == ["query.roll_call", "query.install"]
    assert all(
        snapshot("run")[Path("run", name)] == before[Path("run", name)]
        for name in ("privacy.json", "model.safetensors")
    )
    with pytest.raises(FedsenseError, match="Cannot resume with num-rounds=9"):
        fleet.run(output_dir="run", resume=True, num_rounds=9)


def test_windows_that_overlap_are_left_out(fleet):
    every = fleet.node("d0", dataset="recordings").data("run", for_features=False).first.train.x[:]
    apart = (
        fleet.node("d0", dataset="recordings", dp_unit="window")
        .data("run", for_features=False)
        .first.train.x[:]
    )
    assert np.array_equal(every[0, :, 64:], every[1, :, :64]) and len(apart) > len(every) / 3
    assert not any(
        np.array_equal(first[:, 64:], second[:, :64]) for first, second in itertools.pairwise(apart)
    )


@pytest.mark.parametrize(
    "strategy", ["pooled", "feduhd", *slow("kmeans", "fedrepa", "scaffold", "fedproto", "fedgps-core")]
)
def test_a_device_can_be_the_unit_of_any_sum(windows, strategy):
    summary = train(windows, strategy=strategy, dp_unit="device", dp_epsilon=100, num_rounds=2)
    assert (
        summary["status"] == "finished"
        and not summary["missed_rounds"]
        and summary["privacy"]["epsilon"] <= 100
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"dp_unit": "auto"}, "dp-epsilon needs dp-unit"),
        ({"dp_epsilon": "auto"}, "dp-unit needs dp-epsilon"),
        ({"strategy": "fedrepa"}, "is for pooled and feduhd"),
        ({"preset": "paper"}, "needs local-steps=1 removal=off"),
        ({"device_prior": 4}, "needs device-prior=0"),
        ({"directions": 24}, "needs directions=0"),
        ({"min_count": 5}, "needs min-count=1"),
        ({"num_clusters": "adaptive"}, "Give a number"),
        ({"strategy": "pooled", "self_labelling": 1}, "needs self-labelling=0"),
    ],
)
def test_what_would_break_the_bound_is_refused(windows, settings, cause):
    with pytest.raises(FedsenseError, match=cause):
        train(windows, {"strategy": "feduhd"}, WINDOW, settings)
