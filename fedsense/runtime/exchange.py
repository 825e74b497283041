"""Sending some messages, and collecting what comes back in time."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from common.arrays import blocks
from fedsense.runtime.wire import Refusal

FIRST_POLL_SECONDS = 0.02
LONGEST_POLL_SECONDS = 0.5
PULL_BYTES = 2**26
PATIENCE_SECONDS = 5
Key = TypeVar("Key")


class Request(NamedTuple):
    node: int
    message_type: str
    content: RecordDict


def exchange(
    grid: Grid,
    requests: Mapping[Key, Request],
    timeout: float,
    reply_bytes: int = 1,
    on_delay: Callable[[list[Key]], None] | None = None,
) -> Iterator[tuple[Key, Message | Refusal]]:
    """Yield each request's reply as it comes, or why there is none. Large ones are fetched a few at a time.

    `on_delay` hears, once, which are still awaited when those have taken far longer than the rest.
    """
    started = last_reply = time.monotonic()
    # With a TTL, a slow node skips the messages that we have stopped waiting for.
    messages = [Message(content, node, kind, ttl=timeout) for node, kind, content in requests.values()]
    pushed = list(grid.push_messages(messages)) if messages else []
    # Flower's grids write the id into each message; ours cannot, and returns all ids in order.
    ids = pushed if len(pushed) == len(messages) else [message.metadata.message_id for message in messages]
    # An error reply may come from the SuperLink and not from the node, so match by message id.
    accepted = set(filter(None, pushed))
    waiting = {
        message_id: key for message_id, key in zip(ids, requests, strict=True) if message_id in accepted
    }
    for key in requests.keys() - waiting.values():
        yield key, Refusal("it could not be reached")
    late, deadline = Refusal(f"no reply within the time-out of {timeout:g} s"), started + timeout
    while waiting and (polled := time.monotonic()) < deadline:
        asked = list(waiting)
        for batch in blocks(len(asked), max(PULL_BYTES // reply_bytes, 1)):
            for reply in grid.pull_messages(asked[batch]):
                if (sender := waiting.pop(reply.metadata.reply_to_message_id, None)) is None:
                    continue
                if not reply.has_error():
                    yield sender, reply
                else:  # after the deadline, it is only the SuperLink saying that the message has expired
                    yield sender, Refusal.from_error(reply.error) if time.monotonic() < deadline else late
        if len(waiting) < len(asked):
            last_reply = polled
            continue
        if on_delay and polled - last_reply > max(PATIENCE_SECONDS, last_reply - started):
            on_delay(list(waiting.values()))
            on_delay = None
        pause = min(FIRST_POLL_SECONDS + (polled - started) / 20, LONGEST_POLL_SECONDS)
        time.sleep(max(polled + pause - time.monotonic(), 0))
    yield from dict.fromkeys(waiting.values(), late).items()
