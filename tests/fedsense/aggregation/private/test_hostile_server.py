"""A curious or lying server, against real device code."""

import copy
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array, Message

import fedsense
from common.errors import FedsenseError
from common.steps import Upload
from common.store.model_file import StoredModel
from fedsense.aggregation.private import sealed
from fedsense.aggregation.private.accounting import epsilon_of, rho_of
from fedsense.aggregation.private.messages import RECORD, Ask, Terms
from fedsense.client_app import app
from fedsense.config.resolve import with_defaults
from fedsense.fleet.enrol import enrol_devices
from fedsense.methods.diagnosis.reports import Verdict
from fedsense.methods.noisy_pooled import Descent
from fedsense.report.run_page import write_report
from fedsense.runtime.wire import DeviceMetrics, Refusal
from fedsense.store.run_folder import RunFolder
from tests.fedsense.aggregation.private.devices import Devices, is_sealed, place_of
from tests.helpers import ROOT, edit, history, model_arrays, train, write_recordings

SECURE = {"secure_sum": True}
CLASSES = "running,sitting,standing,walking"
NOISE = {"dp_unit": "window", "dp_epsilon": 3, "num_rounds": 1, "classes": CLASSES}


def told(fleet, **settings):
    """Return all the text that devices send in a run, which may fail."""
    texts = []

    def handler(message, context):
        reply = app(message, context)
        texts.append(reply.error.reason if reply.has_error() else str(dict(reply.content.config_records)))
        return reply

    try:
        fleet.run(handler, num_rounds=1, **settings)
    except FedsenseError as error:
        texts.append(str(error))
    return " ".join(texts)


def lying(change):
    """Return a handler that changes what each sum asks, and notes in `.given` who has uploaded."""

    def handler(message, context):
        name = context.node_config["device-id"]
        if not is_sealed(message):
            return app(message, context)
        message, asked = copy.deepcopy(message), Ask.read(message.content)
        message.content[RECORD] = asked.model_copy(update=change(name, asked)).to_record()
        reply = app(message, context)
        handler.given += [name] * (not reply.has_error())
        return reply

    handler.given = []
    return handler


def test_a_real_fleet_is_secure_unless_the_user_says_otherwise():
    assert with_defaults({}, on_fleet=True).secure_sum and not with_defaults({}).secure_sum
    assert not with_defaults({"secure-sum": "false"}, on_fleet=True).secure_sum
    plain = ROOT / "tests/fixtures/format-2/recordings-run"
    assert with_defaults({"init-model": plain}, on_fleet=True).secure_sum


@pytest.mark.parametrize("strategy", ["pooled", "feduhd"])
@pytest.mark.parametrize("change", ["removed", "an impact"])
def test_1_one_window_changes_an_upload_by_no_more_than_its_bound(monkeypatch, strategy, change):
    """Two folders differ in one window.

    Both are asked the same, and their uploads are compared before noise.
    """
    fleet, uploads, requests = Devices(1), [], []
    path = fleet.folder("d0") / "data/day.csv"
    jitter = np.random.default_rng(0).uniform(0.002, 0.008, 10_000)
    edit(
        path,
        lambda t: t.assign(time=t["time"] + jitter[: len(t)], acc_x=t["acc_x"].mask(t.index == 2000, 30)),
    )
    whole_numbers = sealed.Codec.whole_numbers

    def noted(codec, *arguments):
        uploads.append((codec.fields, found := whole_numbers(codec, *arguments)))
        return found

    def handler(message, context):
        if is_sealed(message):
            requests.append(copy.deepcopy(message.content["arrays"]))
            message.content["arrays"] = copy.deepcopy(
                requests[(len(requests) - 1) % (steps or len(requests))]
            )
        run_configs.append(message.content["run-config"])
        message.content["run-config"] = run_configs[(len(run_configs) - 1) % (messages or len(run_configs))]
        return app(message, context)

    monkeypatch.setattr(sealed.Codec, "whole_numbers", noted)
    monkeypatch.setattr("fedsense.aggregation.private.sealer.PrivateSealer.token", lambda *_: "same")
    monkeypatch.setattr("fedsense.runtime.node.file_list_path", lambda *_: Path(f"list-{steps}"))
    steps, messages, run_configs = 0, 0, []
    fleet.run(handler, strategy=strategy, **NOISE)
    steps, messages = len(requests), len(run_configs)
    if change == "removed":
        edit(path, lambda t: t.drop(range(384, 512)))
    else:
        edit(
            path,
            lambda t: t.assign(acc_x=t["acc_x"].mask((t.index >= 384) & (t.index < 512), 19 + t.index % 2)),
        )
    fleet.run(handler, strategy=strategy, **NOISE)
    shares = [
        np.linalg.norm(before[name] - after[name]) / (field.norm / field.step + field.size**0.5)
        for (fields, before), (_, after) in zip(uploads[:steps], uploads[steps:], strict=True)
        for name, field in fields.items()
        if field.norm
    ]
    assert 0.3 < max(shares) <= (1 if change == "removed" else 2)


@pytest.mark.parametrize("secure_sum", [False, True])
@pytest.mark.parametrize(
    "asked", [{"skip_rows": 5}, {"label_column": "acc_x"}, {"time_column": "note"}, {"channels": "note"}, {}]
)
def test_2_no_setting_draws_a_cell_out_of_a_device(asked, secure_sum, caplog):
    fleet = Devices(3)
    for name in fleet.names:
        edit(
            fleet.folder(name) / "data/day.csv",
            lambda t: t.assign(
                note="insulin",
                acc_x=(t["acc_x"] + 0.000_077_31).astype(object).mask(t.index == 90, "insulin"),
            ),
        )
    said = told(fleet, secure_sum=secure_sum, **asked)
    assert "insulin" not in said and "7731" not in said and "day.csv" not in said
    assert "day.csv" in caplog.text or "sends no names" in said


def test_2_no_column_leaves_a_private_device_as_the_names_of_classes():
    fleet = Devices(3)
    edit(fleet.folder("d0") / "data/day.csv", lambda t: t.assign(note="insulin"))
    said = told(fleet, label_column="note", **SECURE)
    assert "insulin" not in said and "Give them in classes" in said
    assert "insulin" not in told(fleet, label_column="note", classes=CLASSES, **SECURE)


@pytest.mark.slow
def test_3_the_model_file_holds_no_sums_and_no_class_of_few_windows():
    folder = write_recordings(Path("data"))
    edit(folder / "ann/day-1.csv", lambda t: t.assign(label=t["label"].mask(t.index < 130, "seizure")))
    summary = train(strategy="pooled", data_dir=folder, output_dir="run")
    assert "seizure is left out of the model" in str(summary["warnings"])
    content = Path("run/model.safetensors").read_bytes()
    assert b"seizure" not in content and len(content) < 150_000
    arrays = model_arrays("run")
    assert (
        not {"head-sums", "head-moments", "head-counts"} & arrays.keys()
        and len(arrays["summary-directions"]) <= 20
    )
    assert fedsense.evaluate("run", folder)["accuracy"] > 0.95 and Path("run/sums.safetensors").exists()


@pytest.mark.slow
def test_3_saving_an_older_model_drops_its_sums_and_it_still_adapts_and_continues():
    folder = write_recordings(Path("data"))
    train(strategy="pooled", data_dir=folder, output_dir="run")
    whole = StoredModel.load(
        Path("run/sums.safetensors")
    )  # as format 2 wrote a model, but for the newer arrays
    arrays = {
        name: array for name, array in whole.arrays.items() if "rest-" not in name and "usual" not in name
    }
    Path("old.safetensors").write_bytes(replace(whole, arrays=arrays).pack())
    assert "head-moments" in StoredModel.load(Path("old.safetensors")).arrays
    (old := fedsense.load_model("old.safetensors")).save("new.safetensors")
    assert "head-moments" not in StoredModel.load(Path("new.safetensors")).arrays
    windows = fedsense.read(folder).iloc[: 128 * 40, 4:].to_numpy().reshape(40, 128, 3).transpose(0, 2, 1)
    for name in ("old", "new"):
        model = fedsense.load_model(f"{name}.safetensors")
        assert (model.predict(windows) == old.predict(windows)).all()
        assert (model.adapt(windows).predict(windows) == old.predict(windows)).mean() > 0.9
        assert train(init_model=f"{name}.safetensors", data_dir=folder)["window_accuracy"] > 0.95


@pytest.mark.parametrize("size", [1, 2])
def test_4_a_device_uploads_into_no_smaller_group(fleet, size):
    def few(name, asked):
        members = [name, *(other for other in asked.group if other != name)][:size]
        return {"group": members, "pool": members}

    server = lying(few)
    with pytest.raises(FedsenseError, match="not asked with its group"):
        fleet.run(server, **SECURE)
    assert not server.given


def test_4_a_device_uploads_with_no_other_group_than_its_own(fleet):
    fleet.run(num_rounds=1, **SECURE)
    server = lying(lambda name, _: {"group": fleet.names[:3] if name < "d3" else fleet.names[3:]})
    with pytest.raises(FedsenseError, match="not asked with its group"):
        fleet.run(server, **SECURE)
    assert not server.given


@pytest.mark.slow
def test_4_whole_groups_are_held_out(fleet):
    with pytest.raises(FedsenseError, match=r"Set holdout-devices=d1,d0,d2$"):
        fleet.run(strategy="pooled", holdout_devices="d1", **SECURE)
    fleet.run(num_rounds=1, **SECURE)
    with pytest.raises(FedsenseError, match="Set holdout-devices=d1,d3,d5"):
        fleet.run(strategy="pooled", holdout_devices="d1", **SECURE)
    summary = fleet.run(strategy="pooled", holdout_devices="d1,d3,d5", **SECURE)
    assert summary["contributors"] == ["d0", "d2", "d4"] and summary["accuracy"] > 0.9


def test_5_members_come_from_the_signed_roster(fleet):
    with pytest.raises(FedsenseError, match="not that of the signed roster"):
        fleet.run(lying(lambda _, asked: {"pool": [*asked.pool, "ghost"]}), **SECURE)
    roster = Path("fleet/server/roster.json")
    first = roster.read_text()
    Path("fleet/server/keys/d5.pub").unlink()
    enrol_devices(Path("fleet"))
    fleet.run(num_rounds=1, **SECURE)
    roster.write_text(first)
    assert "d5" in fleet.run(num_rounds=1, **SECURE)["missed_rounds"]
    roster.write_text(json.dumps(json.loads(first) | {"number": 9}))
    with pytest.raises(FedsenseError, match="authority has not signed it"):
        fleet.run(**SECURE)


@pytest.mark.slow
def test_5_least_peers_makes_the_groups_larger(fleet):
    (fleet.folder("d0") / "policy.toml").write_text("least-peers = 4")
    assert fleet.run(**SECURE)["groups"]["smallest_total"] == 6


@pytest.mark.slow
def test_6_under_noise_no_label_names_a_class(fleet):
    edit(
        fleet.folder("d0") / "data/day.csv",
        lambda t: t.assign(label=t["label"].mask(t.index < 130, "seizure")),
    )
    noise = {"dp_unit": "window", "dp_epsilon": 3}
    assert "seizure" not in told(fleet, **noise) + told(fleet, strategy="pooled", classes=CLASSES, **noise)
    assert "Name the classes yourself" in told(fleet, strategy="pooled", **noise)


@pytest.mark.slow
def test_7_a_run_that_changes_its_split_pays_for_both(fleet, monkeypatch):
    (fleet.folder("d0") / "policy.toml").write_text(
        'require-secure-sum = false\ntotal-epsilon = 4\nunit = "window"'
    )
    monkeypatch.setattr("uuid.uuid4", lambda: type("Id", (), {"hex": "same"}))
    for share in (0.01, 0.99):
        fleet.run(**NOISE | {"dp_epsilon": 3.9, "holdout_fraction": share, "output_dir": str(share)})
    entries = json.loads((fleet.node("d0").home.folder / "ledger-window.json").read_text()).values()
    assert epsilon_of(sum(max(each.values()) for each in entries), 1e-5) <= 4 and "total epsilon of 4" in str(
        history("0.99")
    )


def test_8_the_noise_covers_a_device_with_any_other_data():
    step = Descent(type("Head", (), {"model": {"head": np.zeros((2, 50))}}), 1, by_device=True)
    codec = sealed.Codec(step, Terms(participants=1, rho=0.5), {}, "device")
    first, second = (
        codec.whole_numbers(codec._values(Upload({"gradient": np.full((2, 50), sign)}, 1)))
        for sign in (1.0, -1.0)
    )
    field = codec.fields["gradient"]
    assert 0.3 < np.square(first["gradient"] - second["gradient"]).sum() / (2 * field.sigma**2) <= 0.5


def test_9_cpu_time_goes_inside_the_mask(fleet):
    seconds = []

    def handler(message, context):
        seconds.append(DeviceMetrics.read((reply := app(message, context)).content).cpu_seconds)
        return reply

    assert fleet.run(handler, num_rounds=1, **SECURE)["device_cpu_seconds"] > 0 == sum(seconds)


def test_devices_that_are_sent_different_models_unmask_nothing(fleet):
    def handler(message, context):
        if place_of(message)[1] == "train" and context.node_config["device-id"] < "d3":
            message = copy.deepcopy(message)
            message.content["arrays"]["clusters"] = Array(np.ones((4, 64), np.int8))
        return app(message, context)

    with pytest.raises(FedsenseError, match=r"Round 1 has 0 sound.*masks of its group do not cancel"):
        fleet.run(handler, preset="paper", **SECURE)


def test_a_resume_refuses_accounts_that_were_lowered(fleet):
    def stop(message, context):
        is_cut = place_of(message) == (2, "train")
        return Message(Refusal("gone").to_error(), reply_to=message) if is_cut else app(message, context)

    with pytest.raises(FedsenseError, match="Round 2"):
        fleet.run(stop, output_dir="run", **NOISE | {"num_rounds": 2})
    for damage in ('{"training": 0.001, "held_out": 0}', '{"training": NaN, "held_out": 0}', "{}"):
        Path("run/privacy.json").write_text(damage)
        with pytest.raises(FedsenseError, match="shows less than the checkpoint"):
            fleet.run(output_dir="run", resume=True, num_rounds=2)


@pytest.mark.parametrize("settings", [{}, SECURE, SECURE | NOISE])
@pytest.mark.parametrize("strategy", ["pooled", "feduhd"])
@pytest.mark.slow
def test_the_page_lists_what_each_step_sent_in_plain_words(fleet, strategy, settings):
    sent = fleet.run(strategy=strategy, output_dir="run", **settings)["sent"]
    write_report(RunFolder(Path("run")))
    page = Path("run/report.html").read_text()
    assert len(sent) >= 4 and not any(what.startswith("The arrays") for what in sent)
    assert all(what.replace("'", "&#39;") in page for what in sent)
    assert page.count("Only the total over") == list(sent.values()).count("masked") >= 4 * bool(settings)
    assert ("must be trusted" in page) == (not settings) and "no independent audit" in page
    assert "What the model file can give away" in page


@pytest.mark.slow
def test_a_device_measures_its_unit_by_its_own_clock(fleet):
    (fleet.folder("d0") / "policy.toml").write_text(
        'require-secure-sum = false\ntotal-epsilon = 4\nunit = "window"'
    )
    slowed = {"window": 32, "time_column": "none", "sample_rate": 12.5, "channels": "acc_x,acc_y,acc_z"}
    summary = fleet.run(**NOISE | {"dp_epsilon": 3.9} | slowed)
    assert "touches 5 of the run's windows" in history(summary)[0]["absent"]["d0"]


def test_a_device_refuses_folds_under_noise_by_itself(fleet, monkeypatch):
    monkeypatch.setattr("fedsense.config.resolve.check_settings", lambda *_: None)
    monkeypatch.setattr("fedsense.config.resolve._can_cross_validate", lambda _: True)
    assert "cannot go with dp-epsilon" in told(
        fleet, strategy="pooled", cross_validate=True, dp_epsilon=3, dp_unit="device", classes=CLASSES
    )


def test_no_pattern_tests_a_files_name(fleet):
    hit, miss = (told(fleet, file_pattern=f"{word}*", **SECURE) for word in ("day", "hiv"))
    assert hit == miss and "takes no words in file-pattern" in hit


def test_under_noise_the_units_do_not_depend_on_the_values(fleet):
    before = told(fleet, dp_unit="window", dp_epsilon=3)
    edit(fleet.folder("d0") / "data/day.csv", lambda t: t.assign(**{a: 9.81 * t[a] for a in t if "acc" in a}))
    units = [
        re.findall(r'"units":".*?"', text) for text in (before, told(fleet, dp_unit="window", dp_epsilon=3))
    ]
    assert len(set(units[0] + units[1])) == 1


@pytest.mark.slow
def test_a_continued_run_states_what_both_have_spent(fleet):
    first = fleet.run(strategy="pooled", output_dir="first", **NOISE)["privacy"]["epsilon"]
    second = fleet.run(strategy="pooled", init_model="first", **NOISE)["privacy"]["epsilon"]
    assert second == pytest.approx(epsilon_of(2 * rho_of(first, 1e-5), 1e-5), rel=0.02)
    fleet.run(output_dir="plain", num_rounds=1, directions=0)
    fleet.run(init_model="plain", output_dir="run", **NOISE)
    write_report(RunFolder(Path("run")))
    page = Path("run/report.html").read_text()
    assert "trained without such noise" in page and "noise protects it too" not in page
    assert re.search(r"at most (19|20) times as likely", page)


def test_the_page_has_a_row_for_all_that_a_fleet_sends(fleet):
    forms = set()

    def handler(message, context):
        reply = app(message, context)
        if "arrays" in reply.content:
            forms.add((place_of(message)[1], tuple(reply.content["arrays"]) == ("sealed",)))
        return reply

    sent = fleet.run(handler, strategy="pooled", num_rounds=1, **SECURE)["sent"]
    assert [kind for kind, is_masked in forms if not is_masked] == ["query.report"]
    assert [what for what, how in sent.items() if how != "masked"] == [Verdict.sends]
    assert len(sent) >= len(forms)
