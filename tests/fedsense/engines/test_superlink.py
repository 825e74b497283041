from pathlib import Path
from types import SimpleNamespace

import pytest

from fedsense.engines.flower_run import FlowerRun
from fedsense.engines.superlink import run_through
from fedsense.store.run_folder import RunFolder
from tests.helpers import train


@pytest.mark.parametrize(
    ("at_ctrl_c", "once_stopped", "expected"),
    [
        ("running", "running", "interrupted"),
        ("running", "failed", "interrupted"),  # the stop made the server's next request fail
        ("running", "finished", "finished"),
        ("failed", "failed", "failed"),  # an earlier try's, since this one had not begun
    ],
)
def test_ctrl_c_is_recorded_whatever_the_stop_does_to_the_server(
    windows, monkeypatch, at_ctrl_c, once_stopped, expected
):
    summary = train(windows, strategy="feduhd", num_rounds=1, output_dir="run")
    folder = RunFolder(Path("run"))
    folder.write_summary(summary | {"status": at_ctrl_c})

    def follow(run, config, is_fleet):
        run.run_id = "1"
        raise KeyboardInterrupt

    monkeypatch.setattr(FlowerRun, "follow", follow)
    control = SimpleNamespace(stop=lambda run_id: folder.write_summary(summary | {"status": once_stopped}))
    with pytest.raises(KeyboardInterrupt):
        run_through(control, {"resume": True, "output-dir": "run"}, print)
    assert folder.read_summary()["status"] == expected
