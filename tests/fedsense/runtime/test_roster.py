"""Real devices' comings and goings, on the in-process grid. tests/fleet repeats them with processes."""

import shutil
from pathlib import Path

import pytest

from common.errors import FedsenseError
from fedsense.client_app import app
from fedsense.config.resolve import resolve_settings
from fedsense.engines.local import LocalGrid
from fedsense.runtime.wire import StepConfig
from fedsense.serve import serve
from fedsense.store.run_folder import RunFolder
from tests.helpers import assert_same_model, history, model_arrays, train

SETTINGS = {
    "strategy": "feduhd",
    "preset": "paper",
    "dataset": "recordings",
    "num-rounds": 3,
    "join-timeout": 0,
}


@pytest.fixture
def folder(recordings):
    return Path(shutil.copytree(recordings, "devices"))


def run_fleet(nodes, is_online=lambda number, rounds: True, handler=app, pushes=None, **settings):
    """Run with one node for each (device id, data folder). Return the summary and the notes."""
    events = []

    class Grid(LocalGrid):
        def get_node_ids(self):
            rounds = sum(event["event"] == "round" for event in events)
            return [node for number, node in enumerate(super().get_node_ids()) if is_online(number, rounds)]

        def push_messages(self, messages):
            ([] if pushes is None else pushes).append({m.metadata.message_type for m in messages})
            return super().push_messages(messages)

    configs = [
        {
            "device-id": name,
            "data-dir": f"devices/{data}",
            "model-dir": f"models/{name}",
            "state-dir": f"state/{name}",
        }
        for name, data in nodes
    ]
    grid = Grid(configs, [handler] * 2)
    try:
        summary = serve(grid, resolve_settings(SETTINGS | settings), events.append, report=False)
    finally:
        grid.close()
    return summary, " ".join(event["text"] for event in events if event["event"] == "note")


ALL = [(name, name) for name in ("ann", "bob", "cy")]


def test_a_fleet_gives_the_simulations_model_and_leaves_it_on_the_devices(folder):
    summary, _ = run_fleet(ALL, **{"data-dir": "/the/servers/path/is/ignored"})
    assert_same_model(summary, train(SETTINGS, data_dir=folder))
    assert summary["installed_on"] == ["ann", "bob", "cy"]
    assert_same_model(summary, "models/bob")


def test_a_late_joiner_takes_part(folder):
    summary, notes = run_fleet(ALL, lambda number, rounds: number < 2 or rounds >= 1)
    assert [record["devices"] for record in history(summary)] == [2, 3, 3]
    assert "Device cy joined." in notes


def test_a_device_that_leaves_is_named_and_keeps_its_state_when_it_returns(folder):
    summary, notes = run_fleet(ALL, lambda number, rounds: (number, rounds) != (1, 1))
    assert history(summary)[1]["absent"] == {"bob": "it is not connected"}
    assert summary["missed_rounds"] == {"bob": [2]} and "lost its stored state" not in notes


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("acc_z", "gyro_z", "lacks acc_z and adds gyro_z"),
        ("acc_y", "acc_x", "it cannot read its files. Its log has the details"),
    ],
)
def test_a_broken_device_is_refused_by_name(folder, old, new, reason):
    path = folder / "bob/day-1.csv"
    path.write_text(path.read_text().replace(old, new))
    summary, notes = run_fleet(ALL)
    assert "Refused bob: " in notes and reason in notes
    assert summary["missed_rounds"] == {"bob": [1, 2, 3]} and list(summary["devices"]) == ["ann", "cy"]
    with pytest.raises(FedsenseError, match="Cannot use device bob"):  # a simulation stops instead
        train(SETTINGS, data_dir=folder)


def test_two_nodes_with_one_id_are_both_refused(folder):
    summary, notes = run_fleet([("ann", "ann"), ("bob", "bob"), ("bob", "cy")])
    assert "bob: 2 nodes use this device id" in notes and list(summary["devices"]) == ["ann"]


def test_a_late_twin_does_not_displace_the_device_at_work(folder):
    summary, notes = run_fleet([*ALL, ("bob", "cy")], lambda number, rounds: number < 3 or rounds >= 1)
    assert "uses this device id" in notes and summary["missed_rounds"] == {}
    assert_same_model(summary, run_fleet(ALL)[0])


def test_too_few_nodes_stop_the_run_and_resume_completes_it(folder):
    with pytest.raises(FedsenseError, match="Only 2 devices answered the roll call, and the run needs 3"):
        run_fleet(ALL[:2], **{"min-clients": 3, "output-dir": "run"})
    assert_same_model(run_fleet(ALL, resume=True, **{"output-dir": "run"})[0], run_fleet(ALL)[0])


def test_devices_at_different_rates_are_resampled_to_the_median(folder):
    path = folder / "cy/day-1.csv"
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([header, *rows[::2]]))
    summary, _ = run_fleet(ALL)
    assert "sample-rate: 50.0" in (Path(summary["output_dir"]) / "config.yaml").read_text()
    assert abs(summary["devices"]["cy"]["train"] - summary["devices"]["ann"]["train"]) <= 3


def test_a_new_model_keeps_the_previous_one_on_the_device(folder):
    first, _ = run_fleet(ALL)
    run_fleet(ALL, seed=1)
    shutil.copy("models/ann/model.previous.safetensors", "model.safetensors")
    assert_same_model(first, ".")
    assert model_arrays("models/ann")["projection"].tolist() != model_arrays(first)["projection"].tolist()


def test_min_count_withholds_small_classes_and_clusters(folder):
    with pytest.raises(FedsenseError, match="lower min-count"):  # a class has 23 windows to train on
        run_fleet(ALL, **{"min-count": 24})
    summary, _ = run_fleet(ALL, **{"min-count": 20})
    assert all(cluster["size"] == 0 or cluster["size"] >= 20 for cluster in summary["clusters"])
    assert summary["accuracy"] is None


def scores(run):
    return [(record["round"], record["evaluation"]["loss"]) for record in history(run)]


def test_a_fleet_that_is_stopped_between_rounds_has_every_score(folder):
    def stop_in_round_two(message, context):
        if message.metadata.message_type == "train" and StepConfig.read(message.content).server_round == 2:
            raise KeyboardInterrupt
        return app(message, context)

    settings = {"evaluate-every": 1, "output-dir": "run"}
    with pytest.raises(KeyboardInterrupt):
        run_fleet(ALL, handler=stop_in_round_two, **settings)
    assert RunFolder(Path("run")).read_summary()["rounds"] == 1
    summary, _ = run_fleet(ALL, resume=True, **settings)
    assert scores(summary) == scores(train(SETTINGS, data_dir=folder, evaluate_every=1))


def test_resuming_a_finished_run_with_fewer_devices_only_sends_its_model(folder):
    first, _ = run_fleet(ALL, **{"output-dir": "run"})
    model = Path("run/model.safetensors").read_bytes()
    Path("models/ann/model.safetensors").unlink()
    again, _ = run_fleet(ALL[:2], resume=True, **{"output-dir": "run"})
    assert again == first and again["installed_on"] == ["ann", "bob", "cy"]
    assert (
        Path("models/ann/model.safetensors").read_bytes()
        == Path("run/model.safetensors").read_bytes()
        == model
    )


def test_a_fleet_that_is_too_small_is_told_the_min_clients_that_works(folder):
    with pytest.raises(FedsenseError, match=r"Only 2 devices.* set min-clients=2"):
        run_fleet(ALL[:2], **{"min-clients": 3})
    assert run_fleet(ALL[:2], **{"min-clients": 2})[0]["status"] == "finished"
