"""The local engine's helper processes, and what it loads."""

import os
import time

import psutil
import pytest

from fedsense.client_app import app
from fedsense.config.resolve import resolve_settings
from fedsense.data import npz
from fedsense.engines import local
from fedsense.engines.helper import Helper
from tests.helpers import assert_same_model, history, is_alive, train, wait_for


@pytest.fixture
def helpers(monkeypatch):
    """Makes a run wait for its helpers, which a small run would finish without."""
    started = []

    class Awaited(Helper):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            wait_for(lambda: self.is_ready)
            self.process = psutil.Process(self._worker.submit(os.getpid).result())
            started.append(self)

    monkeypatch.setattr(local, "Helper", Awaited)
    return started


@pytest.mark.slow
def test_a_helper_shares_the_work_and_its_death_changes_nothing(windows, helpers):
    settings = windows | {"strategy": "scaffold", "num-rounds": 8}  # which keeps state on the devices

    idle, worked = [], []

    def kill_midway(event):
        if event["event"] == "start":
            idle.append(helpers[0].process.cpu_times().user)
        if event["event"] == "round" and event["record"]["round"] == 6:
            worked.append(helpers[0].process.cpu_times().user > idle[0])
            helpers[0].process.kill()

    summary = local.run_local(resolve_settings(settings | {"workers": 2}), kill_midway, report=False)
    assert worked == [True] and not summary["missed_rounds"]
    assert_same_model(summary, train(settings, workers=1))


def test_helpers_end_with_the_run(windows):
    before = set(psutil.Process().children())
    seen = set()
    settings = resolve_settings(windows | {"workers": 3, "num-rounds": 1})
    local.run_local(settings, lambda _: seen.update(psutil.Process().children()), report=False)
    # loky's own tracker of semaphores stays until this process ends.
    helpers = [
        each for each in seen - before if not (is_alive(each) and "tracker" in " ".join(each.cmdline()))
    ]
    assert len(helpers) == 2 and not any(map(is_alive, helpers))


def test_the_data_set_is_not_loaded_again_for_each_message(windows, monkeypatch):
    loads, load = [], npz.load
    monkeypatch.setattr(npz, "load", lambda *given, **named: loads.append(1) or load(*given, **named))
    train(windows, strategy="feduhd", num_rounds=1, num_clients=2)
    few = len(loads)
    train(windows, strategy="feduhd", num_rounds=5, num_clients=20)
    assert len(loads) == 2 * few


def test_a_time_out_does_not_count_the_wait_for_a_core(windows):
    def slowly(message, context):
        time.sleep(0.5 * (message.metadata.message_type == "train"))
        return app(message, context)

    summary = train(
        windows, handler=slowly, workers=1, strategy="kmeans", num_clients=8, num_rounds=1, round_timeout=2.5
    )
    assert summary["missed_rounds"] == {} and history(summary)[0]["devices"] == 8
