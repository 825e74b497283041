"""Sending one message to each of some nodes, and collecting what comes back in time."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.payloads import Refusal

FIRST_POLL_SECONDS = 0.02
LONGEST_POLL_SECONDS = 0.5


def exchange(
    grid: Grid, message_type: str, contents: Mapping[int, RecordDict], timeout: float
) -> dict[int, Message | Refusal]:
    """Return each node's reply, or why there is none, in the order of `contents`."""
    started = time.monotonic()
    # With a TTL, a slow node skips the messages that we have stopped waiting for.
    messages = [Message(content, node, message_type, ttl=timeout) for node, content in contents.items()]
    pushed = list(grid.push_messages(messages)) if messages else []
    # Flower's grids write the id into each message; ours cannot, and returns all ids in order.
    ids = pushed if len(pushed) == len(messages) else [message.metadata.message_id for message in messages]
    # An error reply may come from the SuperLink and not from the node, so match by message id.
    accepted = set(filter(None, pushed))
    waiting = {
        message_id: node for message_id, node in zip(ids, contents, strict=True) if message_id in accepted
    }
    outcomes: dict[int, Message | Refusal] = dict.fromkeys(contents, Refusal("it could not be reached"))
    late = Refusal(f"no reply within the time-out of {timeout:g} s")
    outcomes |= dict.fromkeys(waiting.values(), late)
    while waiting and (polled := time.monotonic()) < started + timeout:
        for reply in grid.pull_messages(list(waiting)):
            node = waiting.pop(reply.metadata.reply_to_message_id, None)
            if node is not None and not reply.has_error():
                outcomes[node] = reply
            # After the deadline, an error is only the SuperLink saying that the message has expired.
            elif node is not None and time.monotonic() < started + timeout:
                outcomes[node] = Refusal.from_error(reply.error)
        if waiting:
            pause = min(FIRST_POLL_SECONDS + (polled - started) / 20, LONGEST_POLL_SECONDS)
            time.sleep(max(polled + pause - time.monotonic(), 0))
    return outcomes


class NodeList(Grid):
    """A grid that can only list its nodes. A strategy sees the round's devices through one."""

    def __init__(self, nodes: Iterable[int]) -> None:
        self._nodes = list(nodes)

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("Only the round loop sends messages.")

    set_run = create_message = push_messages = pull_messages = send_and_receive = _refuse

    @property
    def run(self) -> NoReturn:
        self._refuse()
