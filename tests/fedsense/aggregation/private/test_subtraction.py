"""No combination of the totals that a server sees leaves only one or two participants."""

import itertools
import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import orth

from common.errors import FedsenseError
from common.phases import NAMES, SCORE
from fedsense.aggregation.private.groups import card_of
from fedsense.aggregation.private.messages import Ask
from fedsense.aggregation.private.sums import MaskedSum
from fedsense.client_app import app
from fedsense.data.features import windows_of
from fedsense.fleet import withdrawal
from fedsense.fleet.synthetic import write_recording
from fedsense.runtime import request
from fedsense.runtime.wire import read_profile
from tests.fedsense.aggregation.private.devices import Devices, is_sealed, silencing, write_site
from tests.helpers import assert_same_model, command, edit, history, slow, snapshot, train

POOLED = {"strategy": "pooled", "num_rounds": 1}


class Coordinator:
    """Runs a fleet, and notes which windows are in each total that it gets to see."""

    def __init__(self, fleet, monkeypatch):
        self.fleet, self.totals = fleet, []
        self._parts, self._nonce = defaultdict(lambda: defaultdict(set)), None
        has_a_part, close = request.has_a_part, MaskedSum._close

        def noting(method, phase, data, least):
            if has_a_part(method, phase, data, least) and self._nonce and phase != NAMES:
                split = data.test if phase == SCORE else data.train
                own = self._parts[self._nonce]
                for window, label in zip(windows_of(split)[:], split.y, strict=True):
                    key = (data.name, hash(window.tobytes()))
                    own["labelled"] |= {(*key, data.layout.classes[label])} if label >= 0 else set()
                    own["unlabelled"] |= {key} if label < 0 and phase != SCORE else set()
                    own["all"] |= {key} if phase != SCORE else set()
            return has_a_part(method, phase, data, least)

        def closing(open_sum, pool, vector):
            if len(pool.heard) == len(pool.devices):
                self.totals += filter(None, self._parts[pool.nonce].values())
            close(open_sum, pool, vector)

        monkeypatch.setattr(request, "has_a_part", noting)
        monkeypatch.setattr(MaskedSum, "_close", closing)
        monkeypatch.setattr(withdrawal, "register_keys", lambda *_, **__: {})

    def run(self, handler=app, **settings):
        def watching(message, context):
            self._nonce = Ask.read(message.content).nonce if is_sealed(message) else None
            return handler(message, context)

        return self.fleet.run(watching, secure_sum=True, **settings)

    def isolated(self):
        """Return one or two people, if some combination of the totals has only windows of theirs."""
        assert self.totals
        holders = defaultdict(list)
        for number, total in enumerate(self.totals):
            for window in total:
                holders[window].append(number)
        columns = sorted({(window[0], tuple(numbers)) for window, numbers in holders.items()})
        matrix = np.array([[row in own for _, own in columns] for row in range(len(self.totals))], float)
        basis, owners = orth(matrix.T).T, np.array([name for name, _ in columns])
        for pair in itertools.combinations_with_replacement(sorted(set(owners)), 2):
            others = basis[:, ~np.isin(owners, pair)]
            if not others.size or np.linalg.matrix_rank(others, 1e-8) < len(basis):
                return set(pair)
        return None


@pytest.fixture
def coordinator(fleet, monkeypatch):
    return Coordinator(fleet, monkeypatch)


def record(fleet, names, seed):
    for name in names:
        write_recording(fleet.folder(name) / f"data/night-{seed}.csv", 100 * seed + int(name[1:]))


def dropping(device, step):
    """The device is gone from one of its requests on."""
    asked = itertools.count()
    return silencing(lambda name, *_: name == device and next(asked) >= step)


def test_owners_who_allow_new_groups_for_every_sum_can_be_isolated(coordinator):
    for name in coordinator.fleet.names:
        (coordinator.fleet.folder(name) / "policy.toml").write_text('regroup = "always"')
    summary = coordinator.run(silencing(lambda *place: place == ("d1", 2, "train")))
    assert history(summary)[1]["devices"] == 5 and "d1" in coordinator.isolated()
    assert summary["groups"]["regroup"] == ["always"]


@pytest.mark.parametrize("strategy", ["feduhd", *slow("fedrepa")])
def test_a_device_that_misses_a_round(coordinator, strategy):
    missing = silencing(lambda name, server_round, _: (name, server_round) == ("d1", 2))
    coordinator.run(missing, strategy=strategy, evaluate_every=1)
    assert not coordinator.isolated()


def test_a_device_that_drops_out_between_two_steps(coordinator):
    for name in coordinator.fleet.names:
        edit(
            coordinator.fleet.folder(name) / "data/day.csv",
            lambda t: t.assign(label=t["label"].mask(t.index < 900)),
        )
    assert coordinator.run(dropping("d1", 7), **POOLED)["missed_rounds"] and not coordinator.isolated()


def test_what_one_wearer_records_waits_for_two_more_of_the_group(coordinator):
    fleet = coordinator.fleet
    coordinator.run(output_dir="night-0", **POOLED)
    record(fleet, ["d0", "d1", "d2", "d3"], 1)  # two of each group
    coordinator.run(init_model="night-0", output_dir="night-1", **POOLED)
    assert "what is new from 2 of the participants of d0, d2, d4 waits" in fleet.said
    assert_same_model("night-0", "night-1")
    record(fleet, ["d4"], 2)
    summary = coordinator.run(init_model="night-1", **POOLED)
    assert summary["evaluated"] > 1.4 * history("night-0")[0]["evaluation"]["evaluated"]
    assert "d0, d2, d4 waits" not in fleet.said and not coordinator.isolated()


@pytest.mark.slow
def test_a_newcomer_waits_until_there_are_three(coordinator):
    fleet = coordinator.fleet
    coordinator.run(**POOLED)
    fleet.add(2)
    summary = coordinator.run(**POOLED)
    assert summary["participant_count"] == 6 and "it is new, and waits" in history(summary)[0]["absent"]["d6"]
    fleet.add(1)
    assert coordinator.run(**POOLED)["participant_count"] == 9 and not coordinator.isolated()


def test_after_a_removal_the_old_totals_are_gone_and_the_others_lose_no_data(coordinator):
    fleet = coordinator.fleet
    coordinator.run(output_dir="runs/old", **POOLED)
    del fleet.configs[1]
    assert "none of them was deleted" in command("fleet", "remove", "fleet", "d1")
    assert coordinator.run(output_dir="runs/between", **POOLED)["contributors"] == ["d0", "d2", "d4"]
    assert not coordinator.isolated()
    said = command("fleet", "remove", "fleet", "d1", "--force")
    assert all(
        f"runs/{run}/{file}.safetensors" in said
        for run in ("old", "between")
        for file in ("sums", "checkpoint")
    )
    left = {path.name for path in snapshot("runs")}
    assert left == {".lock", "config.yaml", "metrics.jsonl", "model.safetensors", "summary.json"}
    assert "confusion" not in Path("runs/old/summary.json").read_text()
    command("report", "runs/old")
    again = coordinator.run(init_model="runs/old", **POOLED)
    assert again["contributors"] == ["d0", "d2", "d3", "d4", "d5"]
    assert_same_model(again, coordinator.run(**POOLED))


@pytest.mark.slow
def test_a_group_that_never_regroups_stays_out_after_a_removal(coordinator):
    fleet = coordinator.fleet
    for name in fleet.names:
        (fleet.folder(name) / "policy.toml").write_text('regroup = "never"')
    coordinator.run(**POOLED)
    del fleet.configs[1]
    command("fleet", "remove", "fleet", "d1", "--force")
    assert coordinator.run(**POOLED)["contributors"] == ["d0", "d2", "d4"] and not coordinator.isolated()


def test_a_class_is_named_only_from_five_windows_on_and_never_with_its_device(fleet):
    def relabel(name, label, rows):
        edit(
            fleet.folder(name) / "data/day.csv",
            lambda t: t.assign(label=t["label"].mask(t.index < rows, label)),
        )

    relabel("d0", "fall", 130)
    relabel("d1", "yoga", 900)
    replies = []

    def handler(message, context):
        reply = app(message, context)
        replies.append(str(dict(reply.content.config_records)))
        return reply

    classes = fleet.run(handler, secure_sum=True, **POOLED)["classes"]
    assert "yoga" in classes and "fall" not in classes
    assert not any(word in "".join(replies) for word in ("yoga", "fall", "walking"))


def test_a_mask_comes_from_no_file_that_the_coordinator_has(fleet):
    """With all that `fleet init` wrote, and the same run, a copy of a device has other keys."""
    shutil.copytree("fleet", "kept")
    cards = []

    def handler(message, context):
        reply = app(message, context)
        if "profile" in reply.content and context.node_config["device-id"] == "d0":
            cards.append(card_of(read_profile(reply.content).card).key)
        return reply

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uuid.uuid4", lambda: type("Id", (), {"hex": "same"}))
        fleet.run(handler, secure_sum=True, output_dir="first", **POOLED)
        shutil.rmtree("fleet")
        shutil.copytree("kept", "fleet")
        fleet.run(handler, secure_sum=True, output_dir="second", **POOLED)
    fleet.run(handler, secure_sum=True, **POOLED)
    assert len(set(cards)) == 3


@pytest.mark.slow
def test_a_fleet_gives_the_model_of_a_simulation_with_the_same_history(fleet):
    def simulated(**settings):
        for name in fleet.names:
            shutil.copytree(fleet.folder(name) / "data", f"study/{name}", dirs_exist_ok=True)
        return train(POOLED, data_dir="study", secure_sum=True, **settings)

    assert_same_model(fleet.run(secure_sum=True, output_dir="real", **POOLED), simulated(output_dir="twin"))
    record(fleet, ["d0", "d2", "d4", "d1"], 1)
    assert_same_model(fleet.run(secure_sum=True, init_model="real", **POOLED), simulated(init_model="twin"))


def test_one_persons_correction_does_not_show_beside_a_sum_of_only_what_is_new(monkeypatch):
    fleet = Devices(3)
    coordinator = Coordinator(fleet, monkeypatch)
    first = coordinator.run(**POOLED)["output_dir"]
    record(fleet, fleet.names, 1)
    edit(
        fleet.folder("d0") / "data/day.csv", lambda t: t.assign(label=t["label"].mask(t.index < 900, "yoga"))
    )
    assert "yoga" in coordinator.run(**POOLED, init_model=first)["classes"]
    coordinator.run(**POOLED)
    assert 0.96 * 3 * 180 < max(map(len, coordinator.totals)) < 3 * 180
    assert coordinator.run(num_rounds=2)["contributors"] == fleet.names and "waits" not in fleet.said
    assert not coordinator.isolated()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(14))
def test_no_random_history_isolates_fewer_than_three(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    fleet = Devices(int(rng.integers(4, 8)))
    if seed % 2:  # a site with a group of its own, and one that needs others
        for name, wearers in (("d0", range(50, 54)), ("d1", range(60, 62))):
            (fleet.folder(name) / "data/day.csv").unlink()
            write_site(fleet.folder(name) / "data", wearers)
    coordinator, last = Coordinator(fleet, monkeypatch), "auto"
    for number in range(1, 7):
        files = sorted(Path("fleet/devices").rglob("day.csv"))
        for path in rng.choice(files, rng.integers(len(files) + 1) if number > 1 else 0, replace=False):
            label, rows = (
                rng.choice(["walking", "yoga", None]),
                rng.choice([600, 2000, 9000], p=[0.5, 0.4, 0.1]),
            )
            if rng.random() < 0.5:
                write_recording(path.with_name(f"night-{number}.csv"), int(rng.integers(100, 10**6)))
            else:
                edit(
                    path,
                    lambda t, label=label, rows=rows: t.assign(label=t["label"].mask(t.index < rows, label)),
                )
        fleet.add(int(rng.choice([0, 0, 1, 2])))
        device = str(rng.choice(fleet.names))
        settings = [
            POOLED,
            POOLED | {"init_model": last},
            POOLED | {"exclude_devices": device},
            POOLED | {"holdout_fraction": 0.2},
            {"num_rounds": 2, "fraction_train": 0.5, "seed": number},
        ][rng.integers(5)]
        with suppress(FedsenseError):
            summary = coordinator.run(dropping(device, rng.integers(20)), min_clients=1, **settings)
            last = summary["output_dir"] if summary["strategy"] == "pooled" else last
    assert not coordinator.isolated()
