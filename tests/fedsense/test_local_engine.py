"""The local engine's helper processes, and what it loads."""

import psutil
import pytest

from common.data import npz
from fedsense.engines import local
from fedsense.engines.helper import Helper
from fedsense.resolve import resolve_settings
from tests.helpers import assert_same_model, is_alive, train, wait_for


@pytest.fixture
def helpers(monkeypatch):
    """Makes a run wait for its helpers, which a small run would finish without."""
    started = []

    class Awaited(Helper):
        def __init__(self, *arguments):
            self.answered = 0
            super().__init__(*arguments)
            wait_for(lambda: self.is_ready)
            self.process = psutil.Process(self._process.pid)
            started.append(self)

        def _ask(self, question):
            answer = super()._ask(question)
            self.answered += isinstance(question, tuple) and answer.has_content()
            return answer

    monkeypatch.setattr(local, "Helper", Awaited)
    return started


def test_a_helper_shares_the_work_and_its_death_changes_nothing(windows, helpers):
    settings = windows | {"strategy": "scaffold", "num-rounds": 8}  # which keeps state on the devices

    def kill_midway(event):
        if event["event"] == "round" and event["record"]["round"] == 6:
            helpers[0].process.kill()

    summary = local.run_local(resolve_settings(settings | {"workers": 2}), kill_midway, report=False)
    assert helpers[0].answered > 0 and not helpers[0].is_ready and not summary["missed_rounds"]
    assert_same_model(summary, train(settings, workers=1))


def test_helpers_end_with_the_run(windows):
    before = set(psutil.Process().children())
    seen = set()
    settings = resolve_settings(windows | {"workers": 3, "num-rounds": 1})
    local.run_local(settings, lambda _: seen.update(psutil.Process().children()), report=False)
    assert len(seen - before) == 2 and not any(map(is_alive, seen - before))


def test_the_data_set_is_not_loaded_again_for_each_message(windows, monkeypatch):
    loads, load = [], npz.load
    monkeypatch.setattr(npz, "load", lambda *given, **named: loads.append(1) or load(*given, **named))
    train(windows, strategy="feduhd", num_rounds=1, num_clients=2)
    few = len(loads)
    train(windows, strategy="feduhd", num_rounds=5, num_clients=20)
    assert len(loads) == 2 * few
