"""A curious or lying server, against real device code."""

import copy
import json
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
from fedsense.aggregation.private.accounting import epsilon_of
from fedsense.aggregation.private.messages import RECORD, Ask
from fedsense.client_app import app
from fedsense.config.resolve import with_defaults
from fedsense.fleet.enrol import enrol_devices
from fedsense.methods.noisy_pooled import Descent
from fedsense.report.run_page import write_report
from fedsense.runtime.wire import DeviceMetrics, Refusal
from fedsense.store.run_folder import RunFolder
from tests.fedsense.aggregation.private.devices import Devices, silencing, stages_of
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


def lying(stage, change):
    """Return a handler that changes one stage's request, and notes in `.given` who gave up shares."""

    def handler(message, context):
        name = context.node_config["device-id"]
        if stage in stages_of(message)[2]:
            message, asked = copy.deepcopy(message), Ask.read(message.content)
            own = getattr(asked, stage)
            message.content[RECORD] = asked.model_copy(
                update={stage: own.model_copy(update=change(name, own))}
            ).to_record()
        reply = app(message, context)
        handler.given += [name] * ("unmask" in stages_of(message)[2] and not reply.has_error())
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
        if "upload" in stages_of(message)[2]:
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


def test_4_a_device_counts_only_the_peers_who_add(fleet, monkeypatch):
    monkeypatch.setattr("fedsense.aggregation.private.aggregator.LEAST_UPLOADS", 1)
    server = lying("unmask", lambda *_: {})
    with pytest.raises(FedsenseError, match="only in sums of at least 3 devices, and this has 1"):
        fleet.run(server, holdout_devices="d1,d2,d3,d4,d5", **SECURE)
    assert not server.given


def test_4_one_held_out_device_scores_itself(fleet):
    summary = fleet.run(strategy="pooled", holdout_devices="d1", **SECURE)
    assert "confusion" not in summary and summary["device_accuracy"] == {"d1": 1.0}
    (fleet.folder("d1") / "policy.toml").write_text("report-diagnosis = false")
    assert fleet.run(strategy="pooled", holdout_devices="d1", **SECURE)["device_accuracy"] == {}


def test_5_members_come_from_the_signed_roster(fleet):
    with pytest.raises(FedsenseError, match="not that of the signed roster"):
        fleet.run(lying("advertise", lambda _, own: {"members": [*own.members, "ghost"]}), **SECURE)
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


def test_5_least_peers_holds_for_the_survivors(fleet):
    (fleet.folder("d0") / "policy.toml").write_text("least-peers = 5")
    with pytest.raises(FedsenseError, match="only 0 devices helped to unmask d0"):
        fleet.run(silencing(lambda name, _, kind, stages: name == "d5" and "upload" in stages), **SECURE)


def test_6_under_noise_no_label_names_a_class(fleet):
    edit(
        fleet.folder("d0") / "data/day.csv",
        lambda t: t.assign(label=t["label"].mask(t.index < 130, "seizure")),
    )
    noise = {"dp_unit": "window", "dp_epsilon": 3}
    assert "seizure" not in told(fleet, **noise) + told(fleet, strategy="pooled", classes=CLASSES, **noise)
    assert "Name the classes yourself" in told(fleet, strategy="pooled", **noise)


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
    codec = sealed.Codec(step, sealed.Terms(1, unit="device", rho=0.5), {})
    first, second = (
        codec.whole_numbers(Upload({"gradient": np.full((2, 50), sign)}, 1)) for sign in (1.0, -1.0)
    )
    field = codec.fields["gradient"]
    assert 0.3 < np.square(first["gradient"] - second["gradient"]).sum() / (2 * field.sigma**2) <= 0.5


def test_9_cpu_time_goes_inside_the_mask(fleet):
    seconds = []

    def handler(message, context):
        seconds.append(DeviceMetrics.read((reply := app(message, context)).content).cpu_seconds)
        return reply

    assert fleet.run(handler, num_rounds=1, **SECURE)["device_cpu_seconds"] > 0 == sum(seconds)


def test_devices_that_are_told_of_different_dropouts_unmask_nothing(fleet):
    server = lying("confirm", lambda name, _: {"dropped": ["d5"] if name < "d3" else []})
    with pytest.raises(FedsenseError, match="only in sums of at least 4 devices, and this has 3"):
        fleet.run(server, **SECURE)
    assert not server.given


def test_devices_that_are_sent_different_models_unmask_nothing(fleet):
    def handler(message, context):
        if stages_of(message)[1] == "train" and context.node_config["device-id"] < "d3":
            message = copy.deepcopy(message)
            message.content["arrays"]["clusters"] = Array(np.ones((4, 64), np.int8))
        return app(message, context)

    with pytest.raises(FedsenseError, match=r"Round 1 has no sound sum.*this has 3"):
        fleet.run(handler, preset="paper", **SECURE)


def test_a_resume_refuses_accounts_that_were_lowered(fleet):
    def stop(message, context):
        is_cut = stages_of(message)[:2] == (2, "train")
        return Message(Refusal("gone").to_error(), reply_to=message) if is_cut else app(message, context)

    with pytest.raises(FedsenseError, match="Round 2"):
        fleet.run(stop, output_dir="run", **NOISE | {"num_rounds": 2})
    for damage in ('{"training": 0.001, "held_out": 0}', '{"training": NaN, "held_out": 0}', "{}"):
        Path("run/privacy.json").write_text(damage)
        with pytest.raises(FedsenseError, match="shows less than the checkpoint"):
            fleet.run(output_dir="run", resume=True, num_rounds=2)


@pytest.mark.parametrize("settings", [{}, SECURE, SECURE | NOISE])
@pytest.mark.parametrize("strategy", ["pooled", "feduhd"])
def test_the_page_lists_what_each_step_sent_in_plain_words(fleet, strategy, settings):
    sent = fleet.run(strategy=strategy, output_dir="run", **settings)["sent"]
    write_report(RunFolder(Path("run")))
    page = Path("run/report.html").read_text()
    assert len(sent) >= 4 and not any(what.startswith("The arrays") for what in sent)
    assert all(what.replace("'", "&#39;") in page for what in sent)
    assert page.count("Only the total over") == list(sent.values()).count("masked") >= 4 * bool(settings)
    assert ("must be trusted" in page) == (not settings) and "no independent audit" in page
    assert "What the model file can give away" in page
