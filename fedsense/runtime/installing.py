"""Putting a finished model on the devices' disks."""

from flwr.app import ConfigRecord, RecordDict

from fedsense.runtime.dispatch import Dispatcher
from fedsense.runtime.events import Listener, explain, note
from fedsense.runtime.roster import OFFLINE, Roster
from fedsense.runtime.wire import INSTALL, Refusal, StepConfig


def install(
    model: bytes, earlier: list[str], roster: Roster, dispatcher: Dispatcher, listener: Listener
) -> list[str]:
    """Send the model file to all that are online.

    Return those that have it, with those that had it `earlier`.
    """
    settings = dispatcher.run_config.settings
    roster.refresh(dispatcher.run_config)
    requests = dict.fromkeys(roster.nodes, (INSTALL, RecordDict({"model": ConfigRecord({"file": model})})))
    replies = dict(dispatcher.send(requests, StepConfig(settings.num_rounds), settings.round_timeout))
    outcomes = {
        device: replies.get(device, Refusal(OFFLINE)) for device in {**roster.nodes, **roster.profiles}
    }
    absent = {
        d: reply.reason for d, reply in outcomes.items() if isinstance(reply, Refusal) and d not in earlier
    }
    if absent:
        note(listener, f"The model did not reach {explain(absent)} Resume the run to send it again.")
    return [device for device in outcomes if device not in absent]
