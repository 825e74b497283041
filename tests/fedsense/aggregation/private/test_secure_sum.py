import copy
import json
import re
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array
from scipy import stats

from common.errors import FedsenseError
from fedsense.aggregation.private import masking
from fedsense.aggregation.private.identity import Identity
from fedsense.aggregation.private.messages import SEALED
from fedsense.client_app import app
from fedsense.fleet.enrol import enrol_devices
from fedsense.methods.networks import method as network_method
from fedsense.report.run_page import write_report
from fedsense.runtime.wire import read_profile
from fedsense.store.run_folder import RunFolder
from feduhd_app.client import FedUhdClient
from tests.fedsense.aggregation.private.devices import Devices, is_sealed, place_of, silencing
from tests.helpers import (
    assert_same_answers,
    assert_same_model,
    edit,
    history,
    model_arrays,
    slow,
    snapshot,
    train,
)

SECURE = {"secure_sum": True}
EXACT = {"wire_bits": 0, "directions": 0}  # FedUHD then rounds nothing under masks
TWO = ("d1", "d4")


@pytest.mark.slow
def test_the_papers_feduhd_is_exactly_the_plain_run_in_one_exchange_a_step(fleet):
    plain, masked = fleet.run(preset="paper"), fleet.run(preset="paper", **SECURE)
    assert_same_model(plain, masked)
    assert masked["confusion"] == plain["confusion"]
    assert history(masked)[1]["similarity"] == pytest.approx(history(plain)[1]["similarity"])
    assert fleet.pushes.count("train") == 3 and fleet.pushes.count("query.scale") == 1


@pytest.mark.slow
def test_feduhds_short_sums_stay_near_the_plain_run_and_resume_to_the_same_model(fleet):
    plain, masked = fleet.run(num_rounds=4), fleet.run(num_rounds=4, **SECURE)
    assert masked["accuracy"] == pytest.approx(plain["accuracy"], abs=0.03)
    assert history(masked)[3]["similarity"] == pytest.approx(history(plain)[3]["similarity"], abs=0.05)
    # Only round 1 carries the directions.
    assert history(masked)[3]["bytes_down"] < history(masked)[0]["bytes_down"]
    fleet.run(num_rounds=3, output_dir="run", **SECURE)
    assert_same_model(masked, fleet.run(num_rounds=4, output_dir="run", resume=True, **SECURE))


@pytest.mark.parametrize(
    "strategy",
    ["pooled", "fedrepa", *slow("scaffold", "feddyn", "fedproto", "fedgps-core", "fedadam", "kmeans")],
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


@pytest.mark.parametrize("neighbours", [1, *slow(8)])
def test_a_drop_out_takes_its_group_out_of_that_step(monkeypatch, neighbours):
    monkeypatch.setattr(masking, "NEIGHBOURS", neighbours)
    fleet = Devices(9)

    def without(*names):
        return silencing(lambda name, *place: name in names and place == (2, "train"))

    masked = fleet.run(without("d1"), preset="paper", **SECURE)
    assert [record["devices"] for record in history(masked)] == [9, 6, 9]
    assert history(masked)[1]["absent"]["d4"] == "it is added only together with d1"
    assert_same_model(masked, fleet.run(without("d1", "d4", "d7"), preset="paper"))


@pytest.mark.parametrize(("count", "dropping"), [(6, 2), (5, 1)])
@pytest.mark.slow
def test_without_a_whole_group_nothing_is_unmasked_and_the_run_resumes(count, dropping):
    fleet = Devices(count)
    drops = silencing(lambda name, server_round, _: server_round == 2 and name in fleet.names[:dropping])
    with pytest.raises(
        FedsenseError, match=r"Round 2 has 0 sound replies.* only together with d0.*resume=true"
    ):
        fleet.run(drops, output_dir="run", min_clients=1, **SECURE)
    assert_same_model(fleet.run(output_dir="run", resume=True), fleet.run(**SECURE))


def test_two_devices_are_too_few():
    with pytest.raises(FedsenseError, match="at least 3 participants in each sum, and there are 2"):
        Devices(2).run(**SECURE)


@pytest.mark.slow
def test_a_request_that_comes_again_gets_the_same_reply(fleet):
    repeats = []

    def handler(message, context):
        replies = [app(copy.deepcopy(message), context) for _ in range(1 + is_sealed(message))]
        repeats.extend(len({each.content["arrays"][SEALED].data for each in replies}) for _ in replies[1:])
        return replies[0]

    fleet.run(handler, num_rounds=1, **SECURE)
    assert len(repeats) > 30 and set(repeats) == {1}


@pytest.mark.slow
def test_what_the_server_gets_is_uniform_and_differs_between_runs(fleet):
    def seen():
        replies = []

        def handler(message, context):
            reply = app(message, context)
            assert place_of(message)[1] == "query.report" or not reply.content.metric_records
            if is_sealed(message):
                replies.append(reply.content["arrays"][SEALED].numpy())
            return reply

        fleet.run(handler, **SECURE)
        return np.concatenate([each[:2000] for each in replies if each.size > 2500])  # the rest has padding

    first, second = seen(), seen()
    assert stats.chisquare(np.bincount(first, minlength=256)).pvalue > 1e-7
    assert stats.binomtest(int((first == second).sum()), len(first), 1 / 256).pvalue > 1e-7


@pytest.mark.slow
def test_neither_the_roll_call_nor_any_file_has_one_devices_numbers(fleet):
    edit(fleet.folder("d0") / "data/day.csv", lambda table: table[:2222].assign(note="x", acc_y=0.0))
    profiles = []

    def handler(message, context):
        reply = app(message, context)
        profiles.extend([read_profile(reply.content)] if "profile" in reply.content else [])
        return reply

    plain = fleet.run(handler, output_dir="plain", **EXACT)
    told, profiles = profiles, []
    masked = fleet.run(handler, output_dir="run", **EXACT, **SECURE)
    assert all(p.train_count == p.test_count == sum(p.class_counts) == 0 and not p.notes for p in profiles)
    write_report(RunFolder(Path("run")))
    files = b"".join(snapshot("run").values()).decode("latin-1")
    assert not any(digest in files for p in told for digest in (p.data_digest, p.split_digest))
    assert not re.search(r'(train|test)_count\\?": ?[1-9]|class_counts\\?": ?\[\d|never vary', files)
    assert "has warnings" in str(plain["warnings"]) and plain["device_accuracy"]
    assert masked["devices"]["d0"] == {} and masked["suspect_devices"] == {"d0": "its sensor seems stuck"}
    judged = [own for d, own in plain["device_accuracy"].items() if plain["device_evaluated"][d] >= 15]
    assert not masked["device_accuracy"] and sum(masked["accuracy_counts"].values()) == len(judged) > 0
    assert min(map(int, masked["accuracy_counts"])) == pytest.approx(100 * min(judged), abs=0.5)
    assert masked["privacy"] == {"epsilon": None, "delta": None, "unit": None, "secure_sum": True}
    assert json.loads(Path("run/summary.json").read_text())["accuracy"]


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


@pytest.mark.slow
def test_a_device_that_is_not_on_the_roster_says_so_and_still_runs_plainly(fleet):
    Path("fleet/server/keys/d5.pub").unlink()
    enrol_devices(Path("fleet"))
    assert fleet.run(**SECURE)["missed_rounds"].keys() == {"d5"} and "fedsense fleet enrol" in fleet.said
    assert not fleet.run()["missed_rounds"]


@pytest.mark.slow
def test_a_damaged_upload_costs_its_group_the_step(fleet):
    def handler(message, context):
        reply = app(message, context)
        if place_of(message) == (2, "train") and context.node_config["device-id"] == "d2":
            reply.content["arrays"][SEALED] = Array(reply.content["arrays"][SEALED].numpy()[::-1].copy())
        return reply

    absent = history(fleet.run(handler, **SECURE))[1]["absent"]
    assert absent == dict.fromkeys(["d0", "d2", "d4"], "the masks of its group do not cancel")


@pytest.mark.slow
def test_a_device_keeps_back_its_own_bad_upload(fleet, monkeypatch):
    sound = FedUhdClient.train

    def faulty(self, arrays):
        upload = sound(self, arrays)
        upload.arrays["sizes"][0] += 10**6 * (self.task.data.device == "d2")
        return upload

    monkeypatch.setattr(FedUhdClient, "train", faulty)
    absent = history(fleet.run(**SECURE))[0]["absent"]
    assert absent["d2"] == "its upload failed its own check. Its log has the cause."


def test_clipping_is_reported(windows, monkeypatch):
    monkeypatch.setattr(network_method, "SECURE_CHANGE", 1e-5)
    assert "were clipped" in str(train(windows, strategy="fedavg", preset="paper", **SECURE)["warnings"])


@pytest.mark.slow
def test_a_ring_that_proves_too_small_is_widened(fleet):
    settings = {
        "holdout_fraction": 0.8,
        "classes": "sitting,standing,walking,running",
        "stride": 16,
        "start_factor": 1,
        **EXACT,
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
