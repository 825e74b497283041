"""A sum stays open while devices come and go, and while the server restarts from its checkpoint."""

from pathlib import Path

import pytest

from common.errors import FedsenseError
from common.store import tensor_file
from fedsense.runtime.federation import Asked
from tests.helpers import assert_same_model, train


def restarting(self, device, outcome, take=Asked.take):
    """After each reply, go on with a sum that has only what a file would hold."""
    take(self, device, outcome)
    state = tensor_file.unpack("sum", tensor_file.pack("sum", self.sum.state(), {}), "It")[0]
    self.sum = self._federation.aggregator.open(self.sum.wanted, self.sum.metrics, state)
    self.sum.add(device, outcome) if device not in self.sum.owed else None  # one that comes twice counts once


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "feduhd"},
        {"strategy": "feduhd", "secure-sum": True},
        {"strategy": "fedtgp", "preset": "paper"},
        {"strategy": "fedrepa", "preset": "paper", "secure-sum": True},
    ],
    ids=lambda settings: " ".join(map(str, settings.values())),
)
def test_an_open_sum_survives_a_restart_after_every_reply(windows, monkeypatch, settings):
    together = train(windows, settings, num_rounds=2)
    monkeypatch.setattr(Asked, "take", restarting)
    apart = train(windows, settings, num_rounds=2)
    assert_same_model(apart, together)
    assert (apart["confusion"], apart["device_accuracy"]) == (
        together["confusion"],
        together["device_accuracy"],
    )


@pytest.mark.parametrize("damage", [None, '{"training": 0.001}', '{"training": NaN}', "{}"])
def test_accounts_that_show_less_than_the_checkpoint_stop_a_resume(windows, damage):
    train(windows, strategy="pooled", dp_epsilon=4, dp_unit="window", output_dir="run")
    Path("run/model.safetensors").unlink()
    Path("run/privacy.json").write_text(damage) if damage else Path("run/privacy.json").unlink()
    with pytest.raises(FedsenseError, match="what the run has spent is unknown"):
        train(output_dir="run", resume=True)
