import json
import shutil
from pathlib import Path

import pytest

from common.errors import FedsenseError
from fedsense.aggregation.private.accounting import epsilon_of, rho_of
from fedsense.aggregation.private.membership import SignedRoster, read_authority
from fedsense.aggregation.private.messages import RECORD, Ask
from fedsense.aggregation.private.policy import TEMPLATE
from fedsense.client_app import app
from fedsense.runtime.wire import read_profile
from tests.fedsense.aggregation.private.devices import Devices, place_of
from tests.helpers import ROOT, edit, history

NOISE = {"dp_unit": "window", "dp_epsilon": 3, "num_rounds": 1}
LIMIT = 'require-secure-sum = false\ntotal-epsilon = 5\nunit = "window"'


def with_policy(fleet, text):
    (fleet.folder("d0") / "policy.toml").write_text(text)


def refusal(summary):
    return history(summary)[0]["absent"].get("d0", "")


@pytest.mark.parametrize(
    ("policy", "settings", "cause"),
    [
        ("require-secure-sum = true", {}, "its policy requires secure-sum=true"),
        ("require_secure_sum = true", {"secure_sum": True}, ""),
        ("least-peers = 5", {}, "its policy requires secure-sum=true"),
        ("least-peers = 5", {"secure_sum": True}, ""),
        ("least-peers = 6", {"secure_sum": True}, "in sums of at least 7 participants"),
        (LIMIT, {"secure_sum": True}, "requires dp-epsilon, with dp-unit=window"),
        (LIMIT, NOISE | {"dp_epsilon": 6}, "allows a total epsilon of 5"),
        ("total-epsilon = 5", {}, "must give both"),
        ("", {}, "is empty or cut short"),
        (TEMPLATE.rpartition("least-peers")[0], {"secure_sum": True}, "is empty or cut short"),
        (TEMPLATE, {}, "its policy requires secure-sum=true"),
        (LIMIT, NOISE | {"window": 8}, "Its unit of 2.56 s touches 16 of the run's windows"),
        ("require-secure-sums = true", {}, "policy.toml cannot be used: require-secure-sums"),
        ("require-secure-sum: yes", {}, "policy.toml cannot be used"),
    ],
)
def test_a_device_refuses_what_its_policy_forbids(fleet, policy, settings, cause):
    with_policy(fleet, policy)
    found = refusal(fleet.run(**{"num_rounds": 1} | settings))
    assert cause in found and bool(found) == bool(cause)


def test_a_missing_policy_allows_nothing(fleet):
    (fleet.folder("d0") / "policy.toml").unlink()
    assert "cannot be used" in refusal(fleet.run(num_rounds=1))


def test_the_ledger_adds_up_across_runs(fleet):
    with_policy(fleet, LIMIT)
    assert [bool(refusal(fleet.run(**NOISE))) for _ in range(3)] == [False, False, True]
    assert "Other runs have spent 4.3" in fleet.said
    ledger = fleet.node("d0").home.folder / "ledger-window.json"
    for damage in (
        ledger.read_text()[:-9],
        "{}",
        '{"a": {}}',
        '{"a": {"training": NaN, "held_out": 0}}',
        None,
    ):
        ledger.write_text(damage) if damage else ledger.unlink()
        assert "is damaged" in refusal(fleet.run(**NOISE | {"dp_epsilon": 0.5}))


def test_a_roster_of_format_3_is_still_trusted():
    folder = ROOT / "tests/fixtures/format-3/private/fleet"
    authority = read_authority(folder / "devices/d0/ca.crt")
    assert list(SignedRoster.checked((folder / "server/roster.json").read_bytes(), authority).keys) == [
        "d0",
        "d1",
        "d2",
    ]


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_private_run_resumes_with_its_enrolment_and_its_ledgers(version):
    fleet, fixtures = Devices(3), ROOT / "tests/fixtures"
    # The fixture has no node keys, so it gets those of a new fleet, and that one's authority.
    shutil.copytree(
        fixtures / f"format-{version}/private",
        ".",
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("ca.crt", "roster.json"),
    )
    for policy in Path("fleet").rglob("policy.toml") if version == 2 else ():
        policy.write_text(policy.read_text() + "\nunit-seconds = 0.512")
    for name, wearer in zip(fleet.names, ("ann", "bob", "ann"), strict=True):
        shutil.rmtree(fleet.folder(name) / "data")
        shutil.copytree(fixtures / "format-1/recordings" / wearer, fleet.folder(name) / "data")
    summary = fleet.run(output_dir="run", resume=True)
    assert summary["rounds"] == 3 and 7.7 < summary["privacy"]["epsilon"] <= 8
    entries = json.loads((fleet.node("d0").home.folder / "ledger-window.json").read_text()).values()
    # In format 3, the server also counts the round that was cut off before the devices sent it.
    wanted = summary["privacy"]["epsilon"] if version == 2 else 6.644
    assert epsilon_of(sum(each["training"] for each in entries), 1e-5) == pytest.approx(wanted, abs=1e-3)
    with pytest.raises(FedsenseError, match=r"total epsilon of 9\. Other runs have spent [67]\."):
        fleet.run(**NOISE | {"secure_sum": True, "dp_epsilon": 6, "window": 32, "stride": 32})


def test_the_ledger_holds_whatever_the_run_claimed_and_is_written_before_the_reply(fleet):
    with_policy(fleet, LIMIT)

    def greedy(message, context):
        if place_of(message)[1] == "train" and context.node_config["device-id"] == "d0":
            asked = Ask.read(message.content)
            message.content[RECORD] = Ask(
                terms=asked.terms.model_copy(update={"rho": rho_of(5, 1e-5)})
            ).to_record()
        reply = app(message, context)
        if place_of(message)[1] == "query.calibrate":
            raise KeyboardInterrupt
        return reply

    with pytest.raises(KeyboardInterrupt):
        fleet.run(greedy, output_dir="run", **NOISE)
    (spent,) = json.loads((fleet.node("d0").home.folder / "ledger-window.json").read_text()).values()
    assert 0.2 < spent["training"] / rho_of(3, 1e-5) < 0.3  # the scaling and the votes, and not the round


def test_under_min_count_a_rare_class_shows_neither_in_a_name_nor_in_a_total(fleet):
    def told():
        profiles = []

        def handler(message, context):
            reply = app(message, context)
            profiles.extend([read_profile(reply.content)] if "profile" in reply.content else [])
            return reply

        fleet.run(handler, min_count=5, num_rounds=1)
        return next(profile for profile in profiles if profile.device == "d0")

    edit(
        fleet.folder("d0") / "data/day.csv",
        lambda t: t.assign(label=t["label"].mask(t.index < 330, "seizure")),
    )
    profile = told()
    assert "seizure" not in profile.model_dump_json() and profile.train_count == sum(profile.class_counts) > 0
    assert "seizure" in fleet.run(num_rounds=1)["classes"]


def test_settings_that_break_the_bound_are_refused_by_the_device_too(fleet, monkeypatch):
    monkeypatch.setattr("fedsense.config.resolve.check_settings", lambda *_: None)
    with pytest.raises(FedsenseError, match="needs local-steps=1"):
        fleet.run(local_steps=5, **NOISE)
