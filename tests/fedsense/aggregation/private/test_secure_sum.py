import copy
import json
import re
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array
from scipy import stats

from common.errors import FedsenseError
from fedsense.aggregation.private import neighbours
from fedsense.aggregation.private.identity import Identity
from fedsense.aggregation.private.messages import RECORD, SEALED, Ask, Confirming
from fedsense.client_app import app
from fedsense.fleet.enrol import enrol_devices
from fedsense.methods.networks import method as network_method
from fedsense.report.run_page import write_report
from fedsense.runtime.wire import Refusal, read_profile
from fedsense.store.run_folder import RunFolder
from feduhd_app.client import FedUhdClient
from tests.fedsense.aggregation.private.devices import Devices, silencing, stages_of
from tests.helpers import assert_same_answers, assert_same_model, edit, history, model_arrays, snapshot, train

SECURE = {"secure_sum": True}
TWO, LATE = ("d1", "d4"), ("confirm", "unmask")


@pytest.mark.parametrize("preset", ["best", "paper"])
def test_feduhd_is_exactly_the_plain_run_in_three_exchanges_a_step(fleet, preset):
    plain, masked = fleet.run(preset=preset), fleet.run(preset=preset, **SECURE)
    assert_same_model(plain, masked)
    assert masked["confusion"] == plain["confusion"]
    assert history(masked)[1]["similarity"] == pytest.approx(history(plain)[1]["similarity"])
    steps = [
        "query.scale",
        *["query.inspect"] * 2,
        *["train"] * (3 + (preset == "best")),
        "query.calibrate",
        *["evaluate"] * (1 + (preset == "best")),
    ]
    taken = [kind for step in steps for kind in (step, "query.secure", "query.secure")]
    summed = [kind for kind in fleet.pushes if kind != "query.report"]
    assert summed == ["query.roll_call", "query.secure", "query.secure", *taken, "query.install"]


@pytest.mark.parametrize(
    "strategy", ["pooled", "fedrepa", "scaffold", "feddyn", "fedproto", "fedgps-core", "fedadam", "kmeans"]
)
def test_other_methods_agree_with_the_plain_run_to_rounding(windows, strategy):
    settings = windows | {"strategy": strategy, "preset": "best" if strategy == "fedrepa" else "paper"}
    plain, masked = train(settings, num_rounds=2), train(settings, num_rounds=2, **SECURE)
    assert masked["confusion"] == plain["confusion"] and not any("clip" in w for w in masked["warnings"])
    if strategy == "pooled":
        assert_same_answers(masked, plain, np.load(windows["data-dir"])["x_test"])
        return
    name = "centres" if strategy == "kmeans" else "weights"
    np.testing.assert_allclose(model_arrays(masked)[name], model_arrays(plain)[name], atol=2e-3)


@pytest.mark.parametrize("stage", ["advertise", "share", "upload", "confirm", "unmask"])
@pytest.mark.parametrize("degree", [None, 4], ids=["everybody", "neighbours"])
def test_a_third_may_drop_at_any_exchange(fleet, monkeypatch, stage, degree):
    if degree:
        monkeypatch.setattr(neighbours, "degree_and_threshold", lambda n: (min(degree, n - 1), 2))
    gone = set()

    def drops(name, server_round, kind, stages):
        # d0's absence in round 1 makes round 2 begin with fresh keys.
        first = min(stages, key=["upload", "confirm", "unmask", "share", "advertise"].index, default=None)
        gone.update([name] if name in TWO and server_round == 2 and first == stage else [])
        return (name, server_round, kind) == ("d0", 1, "train") or (name in gone and server_round == 2)

    def absent(name, server_round, kind, _):
        return kind == "train" and (name, server_round) in [
            ("d0", 1),
            *((d, 2) for d in TWO if stage not in LATE),
        ]

    masked = fleet.run(silencing(drops), preset="paper", **SECURE)
    assert gone == set(TWO) and history(masked)[1]["devices"] == (6 if stage in LATE else 4)
    assert_same_model(masked, fleet.run(silencing(absent), preset="paper"))


@pytest.mark.parametrize(("count", "dropping"), [(6, 3), (3, 1)])
def test_with_too_few_nothing_is_unmasked_and_the_run_resumes(count, dropping):
    fleet, asked = Devices(count), []

    def drops(name, server_round, _, stages):
        asked.extend(stages if server_round == 2 else ())
        return server_round == 2 and name in fleet.names[:dropping]

    with pytest.raises(
        FedsenseError, match=r"Round 2 has no sound sum: .* nothing was unmasked.*resume=true"
    ):
        fleet.run(silencing(drops), output_dir="run", min_clients=1, **SECURE)
    assert "unmask" not in asked
    assert_same_model(fleet.run(output_dir="run", resume=True), fleet.run())


def test_two_devices_are_too_few():
    with pytest.raises(FedsenseError, match="at least 3 devices in each sum, and there are 2"):
        Devices(2).run(**SECURE)


def test_a_device_takes_no_stage_twice_so_it_never_gives_both_secrets(fleet):
    """Each request is a new start for a device, so this is also what a restart or a retry would meet."""
    repeats = []

    def handler(message, context):
        reply, stages = app(message, context), stages_of(message)[2]
        if stages & {"share", "upload", "confirm", "unmask"}:
            again, asked = copy.deepcopy(message), Ask.read(message.content)
            if asked.confirm:
                peer = next(name for name in fleet.names if name != context.node_config["device-id"])
                again.content[RECORD] = Ask(
                    confirm=Confirming(session=asked.confirm.session, dropped=[peer])
                ).to_record()
            repeats.append(Refusal.from_error(app(again, context).error).reason)
        return reply

    fleet.run(handler, num_rounds=1, **SECURE)
    assert len(repeats) > 50 and all("or has used them" in reason for reason in repeats)


def test_what_the_server_gets_is_uniform_and_differs_between_runs(fleet):
    def seen():
        replies = []

        def handler(message, context):
            reply = app(message, context)
            assert stages_of(message)[1] == "query.report" or not reply.content.metric_records
            if "upload" in stages_of(message)[2]:
                replies.append(reply.content["arrays"][SEALED].numpy())
            return reply

        fleet.run(handler, **SECURE)
        return np.concatenate([each for each in replies if each.size > 2000])  # small fields end in padding

    first, second = seen(), seen()
    assert stats.chisquare(np.bincount(first, minlength=256)).pvalue > 1e-7
    assert (first == second).mean() == pytest.approx(1 / 256, rel=0.2)


def test_neither_the_roll_call_nor_any_file_has_one_devices_numbers(fleet):
    edit(fleet.folder("d0") / "data/day.csv", lambda table: table[:2222].assign(note="x", acc_y=0.0))
    profiles = []

    def handler(message, context):
        reply = app(message, context)
        profiles.extend([read_profile(reply.content)] if "profile" in reply.content else [])
        return reply

    plain = fleet.run(handler, output_dir="plain")
    told, profiles = profiles, []
    masked = fleet.run(handler, output_dir="run", **SECURE)
    assert all(p.train_count == p.test_count == sum(p.class_counts) == 0 and not p.notes for p in profiles)
    write_report(RunFolder(Path("run")))
    files = b"".join(snapshot("run").values()).decode("latin-1")
    assert not any(digest in files for p in told for digest in (p.data_digest, p.split_digest))
    assert not re.search(r'(train|test)_count\\?": ?[1-9]|class_counts\\?": ?\[\d|never vary', files)
    assert "has warnings" in str(plain["warnings"]) and plain["device_accuracy"]
    assert masked["devices"]["d0"] == {} and masked["suspect_devices"] == {"d0": "its sensor seems stuck"}
    assert (
        masked["device_accuracy"]
        == {
            d: round(20 * own) / 20
            for d, own in plain["device_accuracy"].items()
            if plain["device_evaluated"][d] >= 15
        }
        != {}
    )
    assert masked["privacy"] == {"epsilon": None, "delta": None, "unit": None, "secure_sum": True}
    assert "stayed on that device" in files and json.loads(Path("run/summary.json").read_text())["accuracy"]


def test_changed_data_is_still_noticed(fleet):
    fleet.run(output_dir="run", num_rounds=1, **SECURE)
    edit(fleet.folder("d2") / "data/day.csv", lambda table: table[100:])
    with pytest.raises(FedsenseError, match="the data of device d2 is not"):
        fleet.run(output_dir="run", resume=True)


def test_keys_count_only_for_their_own_device_and_step(fleet):
    fleet.run(num_rounds=1, **SECURE)
    ann, bob = (Identity.enrolled(fleet.node(name).home) for name in TWO)
    signed = ann.sign("keys", "step")
    assert bob.trusts("d1", signed, "keys", "step") and not bob.trusts("d1", signed, "keys", "later")
    assert not bob.trusts("d2", signed, "keys", "step")


def test_a_device_that_is_not_on_the_roster_says_so_and_still_runs_plainly(fleet):
    Path("fleet/server/keys/d5.pub").unlink()
    enrol_devices(Path("fleet"))
    assert fleet.run(**SECURE)["missed_rounds"].keys() == {"d5"} and "fedsense fleet enrol" in fleet.said
    assert not fleet.run()["missed_rounds"]


def test_a_damaged_upload_fails_the_step(fleet):
    def handler(message, context):
        reply = app(message, context)
        if stages_of(message)[:2] == (2, "train") and context.node_config["device-id"] == "d2":
            reply.content["arrays"][SEALED] = Array(reply.content["arrays"][SEALED].numpy()[::-1].copy())
        return reply

    with pytest.raises(FedsenseError, match="Round 2 has no sound sum: its masks do not cancel"):
        fleet.run(handler, **SECURE)


def test_a_device_keeps_back_its_own_bad_upload(fleet, monkeypatch):
    sound = FedUhdClient.train

    def faulty(self, arrays):
        upload = sound(self, arrays)
        upload.arrays["sizes"][0] += 10**6 * (self.task.data.device == "d2")
        return upload

    monkeypatch.setattr(FedUhdClient, "train", faulty)
    absent = history(fleet.run(**SECURE))[0]["absent"]
    assert absent == {"d2": "its upload failed its own check. Its log has the cause."}


def test_clipping_is_reported(windows, monkeypatch):
    monkeypatch.setattr(network_method, "SECURE_CHANGE", 1e-5)
    assert "were clipped" in str(train(windows, strategy="fedavg", preset="paper", **SECURE)["warnings"])


def test_a_ring_that_proves_too_small_is_widened(fleet):
    settings = {
        "holdout_fraction": 0.9,
        "classes": "sitting,standing,walking,running",
        "stride": 16,
        "start_factor": 1,
    }
    masked = fleet.run(**settings, **SECURE)
    assert fleet.pushes.count("query.inspect") == 3
    assert masked["confusion"] == fleet.run(**settings)["confusion"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        *(
            ({"strategy": name}, "each device's upload by itself")
            for name in ("krum", "fedmedian", "fedtgp", "simclr")
        ),
        ({"strategy": "local-only"}, "no shared model"),
        ({"strategy": "feduhd", "link-noise": 1}, "needs link-noise=0"),
    ],
)
def test_what_needs_single_devices_is_refused(windows, settings, cause):
    with pytest.raises(FedsenseError, match=cause):
        train(windows, settings, **SECURE)
