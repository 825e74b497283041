"""A run does what was asked, repeats from its stored settings, and says whom its score is of."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import fedsense
from common.errors import FedsenseError
from common.nn import flat_model
from common.settings import read_yaml
from fedsense.config.resolve import with_defaults
from tests.helpers import (
    ROOT,
    assert_same_model,
    command,
    differ,
    edit,
    lead_of,
    model_arrays,
    rows_of,
    snapshot,
    train,
    write_recordings,
)

FIXTURES = ROOT / "tests/fixtures"
POOLED = {"strategy": "pooled", "num-rounds": 1}
FOUR = ("ann", "bob", "cy", "di")


def said_by(events):
    return " ".join(event.get("text", "") for event in events)


@pytest.mark.slow
def test_a_data_dir_alone_trains_on_that_folder(recordings, windows):
    assert list(train(POOLED, data_dir=recordings)["devices"]) == ["ann", "bob", "cy"]
    for place in (windows["data-dir"], windows["data-dir"].parent):
        assert train(POOLED, data_dir=place)["classes"][0] == "class a"
    with pytest.raises(FedsenseError, match=r"would not read data-dir.* set dataset=auto"):
        train(POOLED, data_dir=recordings, dataset="watch")
    assert train(POOLED, data_dir=recordings, dataset="auto")["dataset"] == "recordings"


def test_a_model_of_another_data_set_continues_on_the_folder_or_the_fleet_that_is_given(recordings):
    train(POOLED, output_dir="first", num_clients=2)
    assert with_defaults({"init-model": "first"}).dataset == "watch"
    assert with_defaults({"init-model": "first", "data-dir": recordings}).dataset == "recordings"
    assert with_defaults({"init-model": "first"}, on_fleet=True).dataset == "recordings"


@pytest.mark.parametrize("strategy", ["pooled", "feduhd"])
def test_protection_carries_over_unless_it_is_turned_off_by_name(recordings, strategy):
    private = {"secure-sum": True, "dp-epsilon": 8, "dp-unit": "window", "dp-delta": 1e-6}
    private["classes"] = "sitting,standing,walking,running"
    train(private, strategy=strategy, data_dir=recordings, output_dir="first")
    more = {"init-model": "first", "data-dir": recordings}
    kept = fedsense.run(more, num_rounds=2)
    assert kept.summary["privacy"] | {"epsilon": 8} == {
        "secure_sum": True,
        "epsilon": 8,
        "unit": "window",
        "delta": 1e-6,
    }
    assert "includes what init-model has spent" in (kept.output_dir / "report.html").read_text()
    assert with_defaults(more | {"secure-sum": False}).dp_epsilon == 8
    plain = with_defaults(more | {"dp-epsilon": "off"})
    assert (plain.secure_sum, plain.dp_epsilon, plain.dp_unit) == (True, None, None)
    assert with_defaults(plain.flat()).dp_epsilon is None  # as a server resolves what a launcher sends


def test_min_count_carries_over(recordings):
    train(POOLED, data_dir=recordings, min_count=3, output_dir="first")
    assert with_defaults({"init-model": "first"}).min_count == 3


@pytest.mark.parametrize("output", [(), ("-o", "elsewhere/mine.safetensors")])
def test_a_run_folder_has_its_names_for_every_command(recordings, output):
    fedsense.run(
        strategy="feduhd", data_dir=recordings, label_column="none", num_clusters=4, output_dir="run"
    )
    command("suggest", "run", recordings, "-o", "todo.csv")
    todo = pd.read_csv("todo.csv")
    todo.assign(label=np.where(todo["cluster"] < 2, "walking", "")).to_csv("todo.csv", index=False)
    assert "2 of 4 clusters still have no name" in command("name", "run", "todo.csv", *output)
    named = Path(output[1]).absolute() if output else Path("run/model-named.safetensors")
    assert "2 of its 4 clusters have names" in lead_of("run") and f" {named} " in lead_of("run")
    labels = ("walking", "walking", "cluster-2", "cluster-3")
    assert fedsense.load_model("run").labels == fedsense.load_model(named).labels == labels
    assert "walking" in {row["label"] for row in rows_of(command("predict", "run", recordings))}
    assert "walking" in command("evaluate", "run", recordings, "label-column=label")
    second = train(init_model="run", data_dir=recordings, num_rounds=1)
    assert fedsense.load_model(second["output_dir"]).labels == labels


def test_a_devices_folder_takes_names_and_loses_them_with_its_model(recordings):
    Path("device").mkdir()
    for seed in (0, 1):
        run = train(strategy="feduhd", data_dir=recordings, label_column="none", num_clusters=2, seed=seed)
        shutil.copy(Path(run["output_dir"], "model.safetensors"), "device")
        assert fedsense.load_model("device").labels == ("cluster-0", "cluster-1")
        Path("todo.csv").write_text("cluster,label\n0,rest\n")
        command("name", "device", "todo.csv", "--force")
        assert fedsense.load_model("device").labels == ("rest", "cluster-1")


def test_the_names_of_a_format_2_folder_are_used_too(recordings):
    train(strategy="feduhd", data_dir=recordings, label_column="none", num_clusters=2, output_dir="run")
    Path("run/names.json").write_text('{"model": "m.safetensors", "names": ["a", null], "rounds": 3}')
    assert fedsense.load_model("run").labels == ("a", "cluster-1")


@pytest.mark.parametrize(
    "private", [{"secure-sum": True}, {"dp-epsilon": 8, "dp-unit": "window", "classes": "sitting,walking"}]
)
def test_a_private_run_still_converts_units_and_warns_of_files(private):
    folder, events = write_recordings(Path("data")), []
    edit(folder / "cy/day-1.csv", lambda rows: rows.assign(**rows.filter(like="acc") * 9.81))
    for name in ("ann", "bob", "cy") if "dp-unit" in private else ():  # under noise, only a header can tell
        unit = "m/s2" if name == "cy" else "g"
        edit(
            folder / name / "day-1.csv",
            lambda rows, u=unit: rows.rename(columns=lambda c: c + f" ({u})" * ("acc" in c)),
        )
    edit(folder / "bob/day-1.csv", lambda rows: pd.concat([rows[:100], rows[99:]]))
    train(POOLED, private, data_dir=folder, events=events)
    assert said_by(events).count("Device cy is converted from m/s2 to g") == 1
    # Under noise a window is made of its own rows alone, so nothing is mended.
    assert said_by(events).count("repeats an earlier row") == ("secure-sum" in private)


@pytest.mark.parametrize(
    "name", ["format-1/feduhd", "format-1/feduhd-paper", "format-1/fedrepa", "format-2/recordings-run"]
)
def test_a_stored_configuration_repeats_its_run(name):
    data = FIXTURES / "format-1" / ("recordings" if "recordings" in name else "data.npz")
    command("run", "--config", FIXTURES / name / "config.yaml", f"data-dir={data}", "output-dir=again")
    mapped = fedsense.run(read_yaml(FIXTURES / name / "config.yaml"), data_dir=data)
    stored, again = model_arrays(FIXTURES / name), model_arrays("again")
    assert_same_model("again", mapped.output_dir)
    assert "directions" not in again.keys() - stored.keys()
    for key, array in stored.items():
        np.testing.assert_allclose(again[key], array, rtol=1e-3, atol=1e-5, err_msg=key)


def test_a_stored_configuration_that_is_given_another_method_takes_that_ones_preset(recordings):
    stored = read_yaml(Path(train(POOLED, data_dir=recordings)["output_dir"], "config.yaml"))
    assert "directions" in model_arrays(fedsense.run(stored | {"strategy": "feduhd"}).output_dir)


@pytest.mark.slow
def test_a_model_knows_whom_it_learnt_from_through_every_continuation():
    folder = write_recordings(Path("data"), FOUR)
    first = fedsense.run(POOLED, data_dir=folder, holdout_devices="cy,di")
    assert first.summary["contributors"] == ["ann", "bob"] and first.summary["wearers_are_new"]
    shutil.rmtree("data/ann")
    second = fedsense.run(init_model=first.output_dir, data_dir=folder, holdout_devices="bob,di")
    assert second.summary["contributors"] == ["ann", "bob", "cy"] and second.summary["scored_on"] != "people"
    assert "not all new, since init-model had learnt from bob" in lead_of(second.output_dir)
    third = fedsense.run(init_model=second.model_path, data_dir=folder, holdout_devices="di")
    assert fedsense.load_model(third.model_path).contributors == ("ann", "bob", "cy")
    assert "on new people" in lead_of(third.output_dir) or "one new person" in lead_of(third.output_dir)

    found = json.loads(command("evaluate", third.output_dir, folder, "--json"))
    assert (found["wearers_are_new"], found["trained_on"]) == (False, ["bob", "cy"])
    assert found["new_wearers_accuracy"] == pytest.approx(found["device_accuracy"]["di"])
    assert "not new: the model has learnt from bob, cy" in command("evaluate", third.output_dir, folder)
    assert "all new to the model" in command("evaluate", third.output_dir, folder / "di")
    command("adapt", third.output_dir, folder / "di", "-o", "di.safetensors")
    assert "has learnt from di" in command("evaluate", "di.safetensors", folder / "di")


@pytest.mark.parametrize("more", [{"num-clients": 1}, {"secure-sum": True}])
def test_pooled_and_private_devices_are_contributors_too(more):
    run = train(
        POOLED,
        more,
        data_dir=write_recordings(Path("data"), [*FOUR, "ed", "flo"]),
        holdout_devices="di,ed,flo",
    )
    assert run["contributors"] == ["ann", "bob", "cy"] and run["wearers_are_new"]


@pytest.mark.slow
def test_a_data_sets_people_are_known_whatever_clients_they_were_dealt_to():
    first = train(POOLED, holdout_fold=1, num_clients=2, window=512)
    assert first["wearers_are_new"] and first["contributors"] == ["0", "1"]
    same, other = (
        train(init_model=first["output_dir"], holdout_fold=n, num_clients=3, num_rounds=1) for n in (1, 2)
    )
    assert same["scored_on"] == "people" and not other["wearers_are_new"]
    assert other["init_model_knew"] == ["subject 2", "subject 5", "subject 8"]


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_model_knows_its_devices_in_its_folder_and_claims_nothing_outside(version):
    run, data = FIXTURES / f"format-{version}/recordings-run", FIXTURES / "format-1/recordings"
    assert fedsense.load_model(run).contributors == ("ann", "bob")
    shutil.copy(run / "model.safetensors", ".")
    assert fedsense.load_model("model.safetensors").contributors is None
    if version == 2:  # the first release took this logger's counter for a channel
        shutil.copytree(data / "ann", "eve")
        assert "not known whether they are new" in command("evaluate", "model.safetensors", "eve")


def test_resuming_a_finished_run_changes_nothing(windows):
    train(windows, strategy="feduhd", output_dir="run")
    before = snapshot("run")
    train(output_dir="run", resume=True, min_clients=1)
    assert snapshot("run") == before


def test_a_card_that_pytorch_has_no_kernels_for_leaves_the_default_run_on_the_cpu(windows, monkeypatch):
    ones = torch.ones

    def on_an_old_card(*shape, device=None):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return ones(*shape)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", on_an_old_card)
    flat_model.cuda_fault.cache_clear()
    try:
        assert train(windows, num_rounds=1)["status"] == "finished"
        with pytest.raises(FedsenseError, match=r"no kernel image.* Set accelerator=cpu"):
            train(windows, accelerator="cuda")
    finally:
        flat_model.cuda_fault.cache_clear()


def test_a_resumed_run_keeps_its_accelerator_and_says_when_it_may_round_differently(windows, monkeypatch):
    straight, events = train(windows, num_rounds=2), []
    train(windows, num_rounds=1, output_dir="run")
    monkeypatch.setattr(flat_model, "cuda_fault", lambda: None)  # the next machine has a GPU
    assert not differ(straight, train(output_dir="run", resume=True, num_rounds=2))
    train(output_dir="run", resume=True, num_rounds=3, threads=2, events=events)
    assert "began with threads=1, and goes on with 2" in said_by(events)


@pytest.mark.parametrize(
    "settings",
    [
        {"secure-sum": True, "num-clients": 2},
        {"dp-epsilon": 4, "dp-unit": "window", "local-steps": 3},
        {"dp-epsilon": 4, "dp-unit": "window", "strategy": "fedavg"},
        {"partition": "subject", "dataset": "watch", "data-dir": "auto", "num-clients": 20, "window": 512},
        {"dataset": "watch"},
    ],
    ids=["two devices", "noise", "a network", "subjects", "an unread folder"],
)
def test_advice_works_when_it_is_followed(windows, settings):
    settings = windows | {"strategy": "feduhd", "num-rounds": 2, "output-dir": "run"} | settings
    with pytest.raises(FedsenseError) as refusal:
        train(settings)
    advice = dict(re.findall(r"(?:[Ss]et|[Uu]se|needs) ([a-z-]+)=([\w-]+)", str(refusal.value)))
    assert advice and train(settings, advice, resume="resume" in str(refusal.value))["status"] == "finished"
