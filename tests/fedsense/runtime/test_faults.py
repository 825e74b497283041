"""The round loop against devices that misbehave."""

import errno
import json
import random
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Array

from common.errors import FedsenseError
from common.nn.supervised_client import SupervisedClient
from common.store import atomic
from fedrepa_app.client import FedRepaClient
from fedsense.client_app import app
from fedsense.engines.local import LocalGrid
from fedsense.runtime import collector
from fedsense.runtime.wire import StepConfig
from strategies.fedrepa import FedRepa
from tests.helpers import assert_same_model, history, model_arrays, snapshot, train


def sabotage(change, devices=(1,), kind="train", rounds=(2,)):
    """Return a handler that passes some devices' replies through `change`."""

    def handler(message, context):
        reply = app(message, context)
        is_target = context.node_config["partition-id"] in devices and message.metadata.message_type == kind
        if is_target and StepConfig.read(message.content).server_round in rounds:
            change(reply.content)
        return reply

    return handler


def replace_array(name, make):
    def change(content):
        content["arrays"][name] = Array(make(content["arrays"][name].numpy()))

    return change


def set_metric(name, value):
    return lambda content: content["metrics"].__setitem__(name, value)


def corrupt_bytes(content):
    content["arrays"]["change"] = Array("float32", (3,), "numpy.ndarray", b"nonsense")


BAD_REPLIES = {
    "NaN": (replace_array("change", lambda a: a * np.nan), "NaN"),
    "misshapen": (replace_array("change", lambda a: a[:1]), "shape (1,)"),
    "wrong type": (replace_array("change", lambda a: a.astype("float16")), "type float16"),
    "oversized": (replace_array("change", lambda a: np.tile(a, 3)), "too large"),
    "huge values": (replace_array("change", lambda a: a * 1e30), "outside"),
    "undecodable": (corrupt_bytes, "cannot be decoded"),
    "missing array": (lambda content: content["arrays"].pop("trust"), "holds the arrays"),
    "absurd size": (set_metric("num-examples", 10**9), "claims 1000000000 samples"),
    "no size": (set_metric("num-examples", 0), "claims 0 samples"),
    "absurd counts": (replace_array("counts", lambda a: a + np.int64(10**6)), "outside"),
    "negative counts": (replace_array("counts", lambda a: -a), "outside"),
    "NaN loss": (set_metric("loss", float("nan")), "loss is nan"),
}


@pytest.mark.parametrize(("change", "reason"), BAD_REPLIES.values(), ids=BAD_REPLIES)
def test_a_bad_reply_is_left_out_and_named(windows, change, reason):
    summary = train(windows, preset="paper", handler=sabotage(change))
    record = history(summary)[1]
    assert record["devices"] == 3 and reason in record["absent"]["1"]
    assert summary["missed_rounds"] == {"1": [2]}
    assert np.isfinite(model_arrays(summary)["weights"]).all()


def test_a_stock_strategy_is_guarded_too(windows):
    summary = train(windows, strategy="fedmedian", handler=sabotage(BAD_REPLIES["NaN"][0]))
    assert summary["missed_rounds"] == {"1": [2]} and np.isfinite(model_arrays(summary)["weights"]).all()


def test_absurd_held_out_counts_do_not_enter_the_score(windows):
    cheat = sabotage(replace_array("confusion", lambda a: a + 5), kind="evaluate", rounds=[3])
    summary = train(windows, handler=cheat)
    assert summary["evaluated"] == 30 and "1" in history(summary)[2]["evaluation"]["absent"]


def test_a_late_reply_is_left_out_and_named(windows):
    has_moved_on = threading.Event()

    class Events(list):
        def append(self, event):
            if event["event"] == "round":
                has_moved_on.set()

    slow = sabotage(lambda _: has_moved_on.wait(60), rounds=[1])
    summary = train(windows, strategy="feduhd", round_timeout=3, handler=slow, events=Events())
    assert history(summary)[0]["absent"] == {"1": "no reply within the time-out of 3 s"}
    assert summary["missed_rounds"] == {"1": [1]}


@pytest.mark.parametrize("method", [{"strategy": "feduhd", "preset": "paper"}, {"strategy": "scaffold"}])
def test_without_a_quorum_the_run_stops_and_resumes_exactly(windows, method):
    # The devices do the lost round's work and store its state, so the repeat must not start from that.
    broken = sabotage(set_metric("num-examples", -1), devices=(0, 1, 2))
    with pytest.raises(
        FedsenseError, match=r"Round 2 has 1 sound replies and needs 2\. 0(, 1, 2)?: its reply"
    ):
        train(windows, method, output_dir="run", handler=broken)
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["rounds"]) == ("failed", 1)
    assert_same_model(train(output_dir="run", resume=True), train(windows, method))


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [(np.zeros(7, "f"), "has shape (7,)"), (np.zeros(10**6, "f"), "too large")],
    ids=["misshapen", "oversized"],
)
def test_a_device_refuses_bad_arrays(windows, arrays, reason):
    def handler(message, context):
        if message.metadata.message_type == "train":
            message.content["arrays"]["weights"] = Array(arrays)
        return app(message, context)

    with pytest.raises(FedsenseError, match="refused the server's message") as caught:
        train(windows, strategy="fedavg", handler=handler)
    assert reason in str(caught.value)


class ShuffledGrid(LocalGrid):
    """Gives the devices other node ids, and returns their replies in any order."""

    def __init__(self, node_configs, handlers):
        super().__init__(node_configs[::-1], handlers)

    def pull_messages(self, message_ids):
        replies = super().pull_messages(message_ids)
        return random.Random(len(replies)).sample(replies, len(replies))


@pytest.mark.parametrize("preset", ["paper", "best"])
@pytest.mark.parametrize("strategy", ["fedrepa", "feduhd", "fedavg", "krum"])
@pytest.mark.slow
def test_order_of_replies_and_node_ids_decide_nothing(windows, strategy, preset):
    settings = {"strategy": strategy, "preset": preset, "fraction-train": 0.7}
    assert_same_model(train(windows, settings, workers=1), train(windows, settings, grid_class=ShuffledGrid))


def test_a_training_round_is_one_exchange(windows):
    kinds = []

    class CountingGrid(LocalGrid):
        def push_messages(self, messages):
            kinds.append(messages[0].metadata.message_type)
            return super().push_messages(messages)

    train(windows, strategy="feduhd", preset="paper", grid_class=CountingGrid)
    assert kinds == [
        "query.roll_call",
        "query.scale",
        "query.inspect",
        "query.inspect",
        "query.report",
        "train",
        "train",
        "train",
        "query.calibrate",
        "evaluate",
    ]


def test_lost_device_state_is_reported(windows):
    train(windows, strategy="scaffold", output_dir="run", num_rounds=1)
    for path in snapshot("run/device-state"):
        path.unlink()
    events = []
    train(output_dir="run", resume=True, num_rounds=2, events=events)
    assert {"event": "note", "text": "Device 0 has lost its stored state, and began afresh."} in events


@pytest.mark.slow
def test_replies_are_let_go_once_added_and_may_be_fetched_one_at_a_time(windows, monkeypatch):
    expected, held, pulled = train(windows, num_clients=12), [], []

    class WatchingGrid(LocalGrid):
        def pull_messages(self, message_ids):
            held.append(sum(reply() is not None for reply in pulled))
            replies = super().pull_messages(message_ids)
            pulled.extend(
                weakref.ref(r.content["arrays"]["change"])
                for r in replies
                if r.metadata.message_type == "train"
            )
            return replies

    monkeypatch.setattr(collector, "PULL_BYTES", 1)
    assert_same_model(expected, train(windows, num_clients=12, grid_class=WatchingGrid))
    assert len(pulled) == 36 and max(held) == 0


def fail_in_round_two(error):
    update = FedRepa.update

    def failing(self, state, total):
        if total.server_round == 2:
            raise error
        return update(self, state, total)

    return failing


@pytest.mark.parametrize("place", ["server", "device", "disk"])
@pytest.mark.slow
def test_running_out_of_memory_or_space_says_why_where_and_how_to_resume(windows, monkeypatch, place):
    def no_space(_):
        if Path("run/metrics.jsonl").exists() and history("run"):
            raise OSError(errno.ENOSPC, "No space left on device")

    def no_memory(self, arrays):
        if self.task.server_round == 2:
            raise MemoryError("Unable to allocate 512. MiB")
        return SupervisedClient.train(self, arrays)

    with monkeypatch.context() as patch, pytest.raises(FedsenseError) as caught:
        if place == "server":
            patch.setattr(FedRepa, "update", fail_in_round_two(MemoryError()))
        elif place == "device":
            patch.setattr(FedRepaClient, "train", no_memory)
        else:
            patch.setattr(atomic.os, "fsync", no_space)
        train(windows, output_dir="run")
    run = Path("run").absolute()
    cause = f"Cannot write {run}/checkpoint.safetensors: No space" if place == "disk" else "Out of memory"
    assert cause in str(caught.value) and f"resume=true output-dir={run}" in str(caught.value)
    assert_same_model(train(output_dir="run", resume=True), train(windows))
