"""A sum stays open while devices come and go, and while the server restarts from its checkpoint."""

from pathlib import Path

import pytest

from common.errors import FedsenseError
from fedsense.aggregation.choice import aggregator_for
from fedsense.aggregation.plain import PlainAggregator
from fedsense.runtime.rounds import Rounds
from fedsense.runtime.wire import Refusal
from fedsense.store.checkpoint import Checkpoint
from tests.helpers import assert_same_model, train


def one_device_at_a_time(self, aggregator, wanted, config, metrics):
    """Hear one device, save the checkpoint, and go on with a new aggregator that has only that file."""
    aggregator.open(wanted, metrics)
    while requests := aggregator.requests():
        latest = list(requests)[-1]
        ((device, reply),) = self.dispatcher.send({latest: requests[latest]}, config, 60)
        assert not isinstance(reply, Refusal), reply
        aggregator.add(device, reply.content)
        aggregator.add(device, reply.content)  # a reply that comes twice counts once
        self._run.aggregator = aggregator.state()
        self._run.save(Path("open.safetensors"))
        state = Checkpoint.load(Path("open.safetensors")).aggregator
        is_plain = isinstance(aggregator, PlainAggregator)
        fresh = (
            PlainAggregator(state)
            if is_plain
            else aggregator_for(self._method, [], state, Path("privacy.json"))
        )
        aggregator.__dict__ = vars(fresh)
        aggregator.open(wanted, metrics)
    return aggregator.close(sum(self._trainers().values()))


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
    monkeypatch.setattr(Rounds, "_add_up", one_device_at_a_time)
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
