"""`fedsense fleet device`: Flower's SuperNode, with our own executor and our own pace."""

import logging
import time
from importlib.metadata import version
from pathlib import Path

from flwr.app import Message

from fedsense.fleet.device import clock
from fedsense.fleet.device.executor import Executor
from fedsense.flower_private import MessageDelivery, require_known_release, run_supernode
from fedsense.runtime.wire import Refusal

APP = "fedsense/fedsense"
# Between these, a device rests for this share of the time since its last message.
SHORTEST_REST, LONGEST_REST, REST_SHARE = 0.05, 3.0, 0.15
logger = logging.getLogger("flwr")


def why_not_served(app: str, app_version: str) -> str | None:
    """Say why this device refuses a run, if it does. Versions that agree in two numbers work together."""
    own = version("fedsense")
    if app != APP:
        return f"it runs only its own fedsense {own}, and not the app '{app}'."
    if app_version.split(".")[:2] != own.split(".")[:2]:
        return (
            f"it has fedsense {own}, and the run is of {app_version}. Upgrade the older one: in a clone of "
            "the newer, run `pip install .`, and then restart its service."
        )
    return None


class Resident:
    """Answers each message, or says why not."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._last_message = executor, -float("inf")

    def rest(self) -> None:
        """Ask often while a run is on, and as seldom as Flower does when none is."""
        time.sleep(min(SHORTEST_REST + REST_SHARE * (time.monotonic() - self._last_message), LONGEST_REST))

    def answer(self, delivery: MessageDelivery) -> Message:
        """Return the reply. A refused run's message is not even fetched."""
        outcome = why_not_served(delivery.app, delivery.app_version) or self._outcome(delivery)
        self._last_message = time.monotonic()
        if isinstance(outcome, Message):
            return outcome
        logger.error("No answer to a %s message: %s", delivery.head.metadata.message_type, outcome)
        name = delivery.context.node_config.get("device-id")
        return Message(Refusal(outcome, (name and str(name)) or None).to_error(), reply_to=delivery.head)

    def _outcome(self, delivery: MessageDelivery) -> Message | str:
        try:
            return self._executor.answer(delivery.fetch(), delivery.context)
        except Exception as error:  # whatever went wrong, the device must stay for the next message
            return f"it could not take the message: {error!r}"


def stay_resident(address: str, authority: Path | None, arguments: list[str]) -> None:
    """Serve the SuperLink at `address` until stopped. `arguments` are for Flower's SuperNode."""
    require_known_release("The resident device")
    if authority:
        clock.watch(address, authority)
    resident = Resident(Executor())
    tls = ["--root-certificates", str(authority)] if authority else []
    run_supernode(["--superlink", address, *tls, *arguments], resident.answer, resident.rest)
