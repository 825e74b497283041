import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from flwr.app import RecordDict

import fedsense
from common.errors import FedsenseError
from common.settings import seconds_in
from fedsense.aggregation.private import outbox
from fedsense.config.resolve import parse_settings
from fedsense.fleet.synthetic import write_recording
from fedsense.runtime import collector
from fedsense.runtime.installing import send_to_the_rest
from fedsense.store.run_folder import RunFolder
from tests.fedsense.runtime.shifts import PowerCut, Shifts
from tests.helpers import ROOT, assert_same_model, edit, model_arrays

FIXTURES = ROOT / "tests/fixtures"
FEDUHD = {"strategy": "feduhd", "num_rounds": 2}


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(collector, "LONGEST_REST", 0.001)
    monkeypatch.setattr(collector, "LOOK_AGAIN_AFTER", 0.001)


@pytest.fixture
def fleet():
    return Shifts(4)


def together(fleet, **settings):
    return fleet.run(**{"strategy": "pooled", "num_rounds": 1, "secure_sum": True} | settings)


@pytest.mark.parametrize(("settings", "visits"), [({}, 5), ({"secure_sum": False}, 5), (FEDUHD, 7)])
def test_shifts_that_never_overlap_give_the_model_of_devices_online_together(fleet, settings, visits):
    summary = fleet.collect(**settings)
    assert max(fleet.visits.values()) <= visits and f"about {visits} times" in fleet.said
    assert not Path("run/open").exists()
    twin = together(fleet, **settings)
    assert_same_model(summary, twin)
    assert all(summary[key] == twin[key] for key in ("accuracy", "device_accuracy", "contributors"))


@pytest.mark.slow
def test_a_device_that_misses_the_deadline_is_left_out_and_gets_the_model_later(fleet):
    fleet.off = {"d3"}
    fleet.collect(collect_for="1h", exclude_devices="d3", output_dir="warm")
    summary = fleet.collect(collect_for="3s")
    assert summary["contributors"] == ["d0", "d1", "d2"] and "d3: it was not online in time" in fleet.said
    assert_same_model(summary, "warm")
    assert "d3" in fleet.enrolled.state.delivery().awaited
    fleet.off = set()
    send_to_the_rest(fleet, fleet.enrolled, Path("run").absolute())
    assert fedsense.load_model(fleet.folder("d3")).contributors == ("d0", "d1", "d2")
    assert RunFolder(Path("run")).read_summary()["installed_on"] == fleet.names
    assert fleet.enrolled.state.delivery() is None


def test_too_few_at_the_deadline_stop_the_run_with_nothing_unmasked(fleet):
    fleet.off = {"d2", "d3"}
    with pytest.raises(FedsenseError, match="at least 3 participants"):
        fleet.collect(collect_for="2s")
    assert RunFolder(Path("run")).open.owed() is None


@pytest.mark.slow
def test_power_cuts_on_both_sides_lose_nothing_and_never_reuse_a_mask(fleet):
    replies = count(1)

    def deliver(device, reply):
        if (number := next(replies)) % 7 == 0:
            raise PowerCut
        return number % 5

    fleet.deliver = deliver
    for attempt in range(20):
        try:
            summary = fleet.collect(resume=attempt > 0)
            break
        except PowerCut:
            assert Path("run/model.safetensors").exists() or RunFolder(Path("run")).open.owed()[0]
    assert attempt > 3
    masked = [upload for upload in fleet.uploads if len(upload[1]) > 50_000]
    # The head's sums are asked for in two parts. However often that was, each was masked once.
    assert len(masked) > len(set(masked)) and len({upload for upload in masked if len(upload[1]) > 2e5}) <= 8
    assert_same_model(summary, together(fleet))


def fleet_of_the_fixtures():
    fleet = Shifts(3)
    for name, wearer in zip(fleet.names, ("ann", "bob", "ann"), strict=True):
        shutil.rmtree(fleet.folder(name) / "data")
        shutil.copytree(FIXTURES / "format-1/recordings" / wearer, fleet.folder(name) / "data")
    return fleet


def test_a_waiting_run_of_format_4_goes_on_with_its_masks():
    fleet, asked = fleet_of_the_fixtures(), []
    shutil.copytree(FIXTURES / "format-4/masked-waiting", ".", dirs_exist_ok=True)
    fleet.deliver = lambda device, reply: asked.append((device, reply.metadata.message_type)) or True
    clusters = model_arrays(fleet.collect(resume=True, strategy="feduhd"))["clusters"]
    np.testing.assert_array_equal(clusters, np.load(FIXTURES / "format-4/expected.npz")["clusters"])
    assert asked.count(("d0", "train")) == asked.count(("d2", "train")) - 1


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_waiting_run_of_format_3_goes_on_from_what_it_had_collected(is_masked):
    fleet = fleet_of_the_fixtures()
    if is_masked:
        shutil.copytree(FIXTURES / "format-3/masked-waiting", ".", dirs_exist_ok=True)
    else:
        shutil.copytree(FIXTURES / "format-3/waiting", "run")
    (begun,) = Path("run/open").glob("1.*.sum")
    seen, asked = set(), []

    def deliver(device, reply):
        seen.update(Path("run/open").glob("1.*.sum"))
        asked.extend([device] * (reply.metadata.message_type == "train" and begun.exists()))
        return True

    fleet.deliver = deliver
    summary = fleet.collect(resume=True, strategy="feduhd")
    assert summary["rounds"] == 2 and summary["contributors"] == fleet.names
    assert seen == {begun} and len(asked) == 3  # only a masked sum is begun again
    if is_masked:
        expected = np.load(FIXTURES / "format-3/runs-expected.npz")["masked-clusters"]
        np.testing.assert_array_equal(model_arrays(summary)["clusters"], expected)


@pytest.mark.slow
def test_a_device_in_other_units_is_asked_again_and_converted(fleet):
    axes = ["acc_x", "acc_y", "acc_z"]
    for name in fleet.names:
        factor, unit = (9.80665, "m/s^2") if name == "d1" else (1, "g")
        edit(
            fleet.folder(name) / "data/day.csv",
            lambda f, k=factor, u=unit: f.assign(**{a: k * f[a] for a in axes}).rename(
                columns={a: f"{a} ({u})" for a in axes}
            ),
        )
    summary = fleet.collect()
    assert "d1 is converted" in fleet.said
    assert_same_model(summary, together(fleet))


def test_a_reply_that_is_gone_is_never_made_anew(tmp_path):
    for number in range(outbox.KEPT_REPLIES + 1):
        outbox.reply_once(tmp_path, f"context-{number:02}", RecordDict)
    (gone,) = {f"context-{n:02}" for n in range(number + 1)} - {p.stem for p in tmp_path.glob("*/*.reply")}
    with pytest.raises(FedsenseError, match="has answered this sum before"):
        outbox.reply_once(tmp_path, gone, RecordDict)


def test_a_duration_needs_its_unit():
    assert [seconds_in(text) for text in ("90m", "24H", "1d 12h", "0.5 min")] == [5400, 86_400, 129_600, 30]
    with pytest.raises(FedsenseError, match="with its unit"):
        parse_settings({"collect-for": 24})


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_resume_is_refused_while_a_file_is_gone(fleet, is_masked):
    replies = count(1)

    def deliver(device, reply):
        if next(replies) == 10:
            raise PowerCut
        return True

    fleet.deliver = deliver
    with pytest.raises(PowerCut):
        fleet.collect(secure_sum=is_masked)
    gone = fleet.folder("d1") / "data/day.csv"
    gone.rename("day.csv")
    write_recording(gone.with_name("other.csv"), 9)
    with pytest.raises(FedsenseError, match="Cannot resume: the data of device d1 is not"):
        fleet.collect(resume=True, secure_sum=is_masked)
    Path("day.csv").rename(gone)
    assert fleet.collect(resume=True, secure_sum=is_masked)["contributors"] == fleet.names
