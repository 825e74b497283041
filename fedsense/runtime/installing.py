"""Putting a finished model on the devices' disks."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import Timeout
from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from common.names import listing, natural_key
from fedsense.methods.sharing import shareable
from fedsense.runtime.collector import MISSED, OFFLINE, Collector, Patience, SameRequest
from fedsense.runtime.enrolled import Enrolled, require_none_removed
from fedsense.runtime.events import Listener, explain, note
from fedsense.runtime.federation import Federation
from fedsense.runtime.wire import INSTALL, Refusal, RunConfig
from fedsense.store.checkpoint import Checkpoint
from fedsense.store.run_folder import RunFolder, Summary, open_model
from fedsense.store.server_state import Delivery

HANDOVER_SECONDS = 30  # in which an older model's delivery notices that it is outdated


def _content(folder: RunFolder, run: Checkpoint) -> RecordDict:
    model = ConfigRecord({"file": shareable(open_model(folder.model)).pack()})
    return RecordDict({"model": model, "run-config": RunConfig(run.run_id, run.settings).to_record()})


def install(folder: RunFolder, earlier: list[str], federation: Federation) -> list[str]:
    """Send the model file to all that are online. Return those that have it, now or from `earlier`."""
    federation.refresh()
    roster = federation.roster
    run = federation.run
    outcomes: dict[str, RecordDict | Refusal] = {}
    addresses = dict.fromkeys(roster.addresses.values())
    roster.collector.collect(
        SameRequest(
            "The model",
            INSTALL,
            _content(folder, run),
            addresses,
            run.settings.round_timeout,
            outcomes.__setitem__,
        )
    )
    replies = {
        d: outcomes.get(roster.addresses.get(d, ""), Refusal(OFFLINE))
        for d in {**roster.addresses, **roster.profiles}
    }
    absent = {
        d: reply.reason for d, reply in replies.items() if isinstance(reply, Refusal) and d not in earlier
    }
    if absent:
        note(
            federation.listener, f"The model did not reach {explain(absent)} Resume the run to send it again."
        )
    return [device for device in replies if device not in absent]


def _deliver(grid: Grid, enrolled: Enrolled, delivery: Delivery, seconds: float) -> dict[str, str]:
    """Send a model until all have it or a newer one is on its way. Return who lacks it, and why."""
    state, folder, absent = enrolled.state, RunFolder(Path(delivery.run)), dict[str, str]()
    run = Checkpoint.load(folder.checkpoint)
    learnt_from, awaited = set(run.lineage.devices), list(delivery.awaited)

    def is_newest() -> bool:
        return not state or ((noted := state.delivery()) is not None and noted.token == delivery.token)

    def dropped() -> Collection[str]:
        removed = enrolled.removed()
        return removed if is_newest() and learnt_from.isdisjoint(removed) else delivery.awaited

    def take(device: str, outcome: RecordDict | Refusal) -> None:
        if isinstance(outcome, Refusal):
            absent[device] = outcome.reason
        else:
            summary = folder.read_summary()
            folder.write_summary(
                summary
                | {"installed_on": sorted({*summary.get("installed_on", []), device}, key=natural_key)}
            )
        if outcome not in (Refusal(MISSED), Refusal(OFFLINE)) and state and is_newest():
            awaited.remove(device)
            state.note_delivery(replace(delivery, awaited=awaited))

    collector = Collector(grid, enrolled.names, lambda _: None, Patience(max(seconds, 0)))
    collector.dropped = dropped
    collector.collect(
        SameRequest(
            "The model",
            INSTALL,
            _content(folder, run),
            dict.fromkeys(awaited),
            run.settings.round_timeout,
            take,
        )
    )
    return absent


def send_to_those_online(grid: Grid, enrolled: Enrolled, folder: RunFolder, listener: Listener) -> Summary:
    """Under `collect-for`: begin the delivery of a finished run's model, and return the run's summary."""
    summary, settings, state = folder.read_summary(), folder.stored_settings(), enrolled.state
    require_none_removed(set(summary["contributors"]) & set(enrolled.removed()))
    has_it = summary.get("installed_on", [])
    names = [name for name in enrolled.names.values() if not (settings.excludes(name) or name in has_it)]
    delivery = state and state.delivery()
    if not (delivery and Path(delivery.run) == folder.path):
        delivery = Delivery(str(folder.path), names)
        if state:
            state.note_delivery(delivery)
    absent = _deliver(grid, enrolled, delivery, 0)
    if later := [device for device, why in absent.items() if why == OFFLINE and state]:
        text = f"The model goes to {listing(sorted(later, key=natural_key))} when they are next online."
        listener({"event": "waiting", "text": text})
    if failed := {device: why for device, why in absent.items() if device not in later}:
        note(listener, f"The model did not reach {explain(failed)} Resume the run to send it again.")
    return folder.read_summary()


def send_to_the_rest(grid: Grid, enrolled: Enrolled, folder: Path) -> None:
    """Stay after a run has finished, for the devices that were off."""
    state = enrolled.state
    if state and (delivery := state.delivery()) and Path(delivery.run) == folder:
        with suppress(Timeout), state.delivering.acquire(timeout=HANDOVER_SECONDS):
            _deliver(grid, enrolled, delivery, delivery.until - time.time())
