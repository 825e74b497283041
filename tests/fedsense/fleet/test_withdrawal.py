import json
import shutil
from pathlib import Path

import pytest

from common.errors import FedsenseError
from fedsense.fleet import withdrawal
from fedsense.fleet.unattended import cut_off_runs
from fedsense.runtime import collector
from fedsense.store.checkpoint import Checkpoint
from tests.fedsense.fleet.test_init import init
from tests.fedsense.runtime.shifts import PowerCut, Shifts
from tests.helpers import assert_same_model, command


@pytest.fixture(autouse=True)
def no_superlink(monkeypatch):
    monkeypatch.setattr(collector, "LONGEST_REST", 0.001)
    monkeypatch.setattr(collector, "LOOK_AGAIN_AFTER", 0.001)
    monkeypatch.setattr(withdrawal, "register_keys", lambda *_, **__: {})


@pytest.mark.slow
def test_a_removed_device_is_forgotten_and_no_later_model_holds_it():
    fleet = Shifts(4)
    fleet.collect(secure_sum=False)
    said = command("fleet", "remove", "fleet", "D3")
    assert (
        f"--config {Path('run/config.yaml').absolute()} init-model=auto" in said
        and "none of them was deleted" in said
    )
    assert list(json.loads(Path("fleet/server/roster.json").read_text())["keys"]) == ["d0", "d1", "d2"]
    summary, run = (
        json.loads(Path("run/summary.json").read_text()),
        Checkpoint.load(Path("run/checkpoint.safetensors")),
    )
    assert (
        "d3" in summary.pop("contributors")
        and '"d3"' not in json.dumps(summary)
        and "d2" in summary["devices"]
    )
    assert "d3" not in run.profiles and Path("run/report.html").read_text().count(">d3<") == 0
    with pytest.raises(FedsenseError, match="holds data of d3"):
        fleet.collect(resume=True)
    assert "have learnt from it" in command("fleet", "remove", "fleet", "d3", "--force")
    assert {path.name for path in Path("run").glob("*.*") if "safe" in path.name} == {"model.safetensors"}
    assert not (fleet.folder("d3") / "node.key").exists() and (fleet.folder("d3") / "data/day.csv").exists()
    with pytest.raises(FedsenseError, match="has been removed from this fleet"):
        command("fleet", "add", "fleet", "d3")

    rebuilt = fleet.collect(init_model="run", output_dir="rebuilt")
    assert "has learnt from d3" in fleet.said and rebuilt["contributors"] == ["d0", "d1", "d2"]
    del fleet.configs[3]
    assert_same_model(rebuilt, fleet.run(strategy="pooled", num_rounds=1, secure_sum=True))


def test_an_open_run_that_has_heard_the_device_is_deleted_and_not_taken_up_again():
    fleet = Shifts(4)

    def deliver(device, reply):
        if device == "d2":
            raise PowerCut
        return True

    fleet.deliver = deliver
    with pytest.raises(PowerCut):
        fleet.collect()
    assert "No run has learnt" in command("fleet", "remove", "fleet", "d3")
    assert cut_off_runs(fleet.enrolled.state) == [Path("run").absolute()]
    assert "have learnt from it" in command("fleet", "remove", "fleet", "d1", "--force")
    assert not Path("run/open").exists() and not cut_off_runs(fleet.enrolled.state)


def test_an_older_folder_does_not_bring_it_back_and_a_missing_authority_is_named():
    shutil.copytree(init() / "server", "older")
    command("fleet", "install", "fleet", "--root", "root")
    with pytest.raises(FedsenseError, match="Did you mean"):
        command("fleet", "remove", "fleet", "pi2")
    assert "ca.key is not here" in command("fleet", "remove", shutil.copytree("older", "copy"), "pi-2")
    command("fleet", "remove", "fleet", "pi-2")
    for folder in ("fleet", "older"):
        command("fleet", "install", folder, "--root", "root")
        installed = Path("root/opt/fedsense/server")
        assert [key.stem for key in installed.glob("keys/*")] == ["pi-1"]
        assert json.loads((installed / "roster.json").read_text())["number"] == 2
