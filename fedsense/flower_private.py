"""All that we use of Flower's private API. The tests run it on both ends of KNOWN_RELEASES."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from importlib.metadata import version
from typing import Any

from flwr.app import Context, Error, Message, Metadata, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from common.errors import FedsenseError
from fedsense.environment import switches

KNOWN_RELEASES = ((1, 39), (1, 42))
SERVER_NODE = 1
NODE_UNAVAILABLE = ErrorCode.NODE_UNAVAILABLE  # the SuperLink's reply for a node that has gone
ADDRESSED_SECONDS = 0.02  # well under the simulator's pause between two sweeps of its nodes
# A message's parts follow it within milliseconds, but Flower would wait a second before asking again.
FIRST_RETRY_SECONDS = 0.05
SUPERLINK_REST_SECONDS = 0.05  # each question costs it a fraction of this, which devices then lack


def _is_known_release() -> bool:
    return KNOWN_RELEASES[0] <= tuple(map(int, version("flwr").split(".")[:2])) <= KNOWN_RELEASES[1]


def require_known_release(purpose: str) -> None:
    """Refuse a Flower whose insides may have changed."""
    if not _is_known_release():
        first, last = (f"{major}.{minor}" for major, minor in KNOWN_RELEASES)
        raise FedsenseError(
            f"{purpose} works with Flower {first} to {last}, and {version('flwr')} is installed. Upgrade "
            f"fedsense, or run: pip install 'flwr=={last}.*'"
        )


def assume_server_identity(run_id: int) -> None:
    """Let this process build messages, as Flower's own do."""
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, run_id, SERVER_NODE


def with_id(message: Message, message_id: str) -> Message:
    """Return a request with the id that a SuperLink would have given it."""
    old = message.metadata
    route = (old.run_id, message_id, SERVER_NODE, old.dst_node_id, "", "")
    metadata = Metadata(*route, old.created_at, old.ttl, old.message_type)
    return Message(content=message.content, metadata=metadata)  # type: ignore[call-overload,no-any-return]


def content_bytes(content: RecordDict) -> bytes:
    """Serialise a message's content as Flower's protocol has it."""
    from flwr.common.serde import recorddict_to_proto

    return bytes(recorddict_to_proto(content).SerializeToString())


def content_of(serialised: bytes) -> RecordDict:
    """Undo `content_bytes`."""
    from flwr.common.serde import recorddict_from_proto
    from flwr.proto.recorddict_pb2 import RecordDict as Proto

    return recorddict_from_proto(Proto.FromString(serialised))


def _inflated(message_id: str, parts: dict[str, bytes]) -> Message:
    from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

    message = inflate_object_from_contents(message_id, parts)
    if not isinstance(message, Message):
        raise ValueError("it is not a message")
    message.metadata.__dict__["_message_id"] = message_id
    return message


def _part_ids(tree: Any) -> list[str]:
    from flwr.supercore.inflatable.inflatable_object import iterate_object_tree

    return list(dict.fromkeys(part.object_id for part in iterate_object_tree(tree)))


@dataclass(frozen=True)
class MessageDelivery:
    """A message that has reached a SuperNode. `head` has no content: `fetch` pulls the whole."""

    app: str
    app_version: str
    head: Message
    context: Context
    fetch: Callable[[], Message]


def run_supernode(
    arguments: list[str], answer: Callable[[MessageDelivery], Message], rest: Callable[[], None]
) -> None:
    """Run Flower's SuperNode until it is stopped. `rest` is called whenever there is no message.

    We replace the one step of its loop that would fetch the server's bundle and queue a task for it. Since
    that step now returns only with a reply ready, the loop never reaches its own sleeps.
    """
    require_known_release("The resident device")
    from flwr.supercore.inflatable.inflatable_utils import pull_objects
    from flwr.supercore.run import RunNotRunningException
    from flwr.supernode import start_client_internal as loop
    from flwr.supernode.cli.flower_supernode import flower_supernode

    run_of = lru_cache(maxsize=1)(lambda get_run, run_id: get_run(run_id))

    def fetch(link: Mapping[str, Any], run_id: int, tree: Any) -> Message:
        pull = partial(link["pull_object"], run_id)
        parts = pull_objects(_part_ids(tree), pull, initial_backoff=FIRST_RETRY_SECONDS)
        link["confirm_message_received"](run_id, tree.object_id)
        return _inflated(tree.object_id, parts)

    def answer_next(state: Any, object_store: Any, node_config: Any, **link: Any) -> int:
        while True:
            with suppress(RunNotRunningException):
                while (received := link["receive"]()) is None:
                    rest()
                head, tree = received
                run_id, run = head.metadata.run_id, run_of(link["get_run"], head.metadata.run_id)
                context = Context(run_id, state.get_node_id(), node_config, RecordDict(), {})
                state.record_message_processing_start(head.metadata.message_id)
                reply = answer(
                    MessageDelivery(
                        run.fab_id, run.fab_version, head, context, partial(fetch, link, run_id, tree)
                    )
                )
                state.record_message_processing_end(head.metadata.message_id)
                state.store_message(head)
                loop._insert_message(reply, state, object_store)
                return int(run_id)

    loop._pull_and_store_message = answer_next  # type: ignore[assignment]
    sys.argv = ["fedsense fleet device", *arguments, "--isolation", "process"]
    flower_supernode()


def on_refused_timestamp(tell: Callable[[], None]) -> None:
    """Over gRPC, call `tell` when the SuperLink refuses this node's time. Flower would just exit."""
    signer = import_module(
        "flwr.client.grpc_rere_client.node_auth_client_interceptor"
    ).NodeAuthClientInterceptor
    signed_call = signer.intercept_unary_unary

    def watched(*arguments: Any) -> Any:
        outcome = signed_call(*arguments)
        if outcome.details() == "Invalid timestamp":
            tell()
        return outcome

    signer.intercept_unary_unary = watched


def is_fleet(grid: Grid) -> bool:
    """Return whether a ServerApp's grid leads to real SuperNodes."""
    return type(grid).__name__ == "HttpGrid"


def spare_idle_nodes() -> None:
    """Let Flower's simulator skip the nodes that have no message.

    It searches all waiting messages once for each node, so a round's time grows with the square of the nodes.
    That runs in a thread of the ServerApp's process. A release that has changed this is left as it is.
    """
    if not _is_known_release():
        return
    state_class = import_module("flwr.server.superlink.linkstate.in_memory_linkstate").InMemoryLinkState
    search, addressed, listed_at = state_class.get_message_ins, set[int](), -math.inf

    def search_if_addressed(state: Any, node_id: int, *arguments: Any, **options: Any) -> Any:
        nonlocal addressed, listed_at
        if time.monotonic() - listed_at > ADDRESSED_SECONDS:
            with state.lock:
                waiting = [each.metadata for each in state.message_ins_store.values()]
            addressed = {each.dst_node_id for each in waiting if not each.delivered_at}
            listed_at = time.monotonic()
        return search(state, node_id, *arguments, **options) if node_id in addressed else []

    state_class.get_message_ins = search_if_addressed


def stop_blocking(fleet: Grid) -> None:
    """Make a fleet's grid return only whole replies. Flower's waits minutes for an upload that has begun."""
    require_known_release("A fleet's server")
    fleet.pull_messages = _Downloads(fleet).pull  # type: ignore[method-assign]


class _Downloads:
    """The replies that are on their way, by their request's id: each one's tree, and its parts so far."""

    def __init__(self, grid: Any) -> None:
        self._grid, self._begun = grid, dict[str, tuple[Any, dict[str, bytes], float]]()

    def pull(self, message_ids: Iterable[str]) -> list[Message]:
        from flwr.proto.runtime_pb2 import PullAppMessagesRequest

        asked, now = list(message_ids), time.time()
        self._begun = {key: own for key, own in self._begun.items() if key in asked or own[2] > now}
        if fresh := [key for key in asked if key not in self._begun]:
            found = self._grid._runtime_client.PullMessages(PullAppMessagesRequest(message_ids=fresh))
            for head, tree in zip(found.messages_list, found.message_object_trees, strict=True):
                expiry = head.metadata.created_at + head.metadata.ttl
                self._begun[head.metadata.reply_to_message_id] = (tree, {}, expiry)
        whole = [reply for key in asked if key in self._begun and (reply := self._finished(key))]
        time.sleep(0 if whole else SUPERLINK_REST_SECONDS)
        return whole

    def _finished(self, request_id: str) -> Message | None:
        from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, PullObjectRequest

        (tree, parts, _), client = self._begun[request_id], self._grid._runtime_client
        route = {"node": self._grid.node, "run_id": self._grid.run.run_id}
        for part in _part_ids(tree):
            if part not in parts:
                found = client.PullObject(PullObjectRequest(**route, object_id=part))
                if not found.object_found:
                    break
                if not found.object_available:
                    return None
                parts[part] = found.object_content
        else:
            client.ConfirmMessageReceived(
                ConfirmMessageReceivedRequest(**route, message_object_id=tree.object_id)
            )
        del self._begun[request_id]
        try:
            return _inflated(tree.object_id, parts)
        except (KeyError, TypeError, ValueError):
            metadata = Metadata(
                route["run_id"], "", SERVER_NODE, SERVER_NODE, request_id, "", time.time(), 1, "system"
            )
            return Message(error=Error(0, "its upload broke off"), metadata=metadata)  # type: ignore[call-overload,no-any-return]


@dataclass(frozen=True)
class RegisteredNode:
    """What a SuperLink knows of a node. `last_seen` is in seconds since 1970."""

    node_id: int
    public_key: bytes
    is_online: bool
    last_seen: float | None


def registered_nodes(address: str, authority: bytes) -> list[RegisteredNode]:
    """Ask a SuperLink's control API. `flwr supernode list` gives neither keys nor heartbeats."""
    require_known_release("`fedsense fleet status`")
    from flwr.common.constant import HEARTBEAT_PATIENCE
    from flwr.proto.control_pb2 import ListNodesRequest
    from flwr.supercore.control import ControlHttpClient
    from httpx import HTTPError

    os.environ.update(switches())  # its client takes a proxy from there
    try:
        with closing(ControlHttpClient.from_server_address(address, False, authority, [])) as client:
            nodes = client.ListNodes(ListNodesRequest()).nodes_info
    except HTTPError as error:
        raise FedsenseError(f"The SuperLink on {address} does not answer: {error}") from None

    def last_seen(node: Any) -> float | None:
        """Flower counts a node as online until it says goodbye, or until it has missed some heartbeats."""
        grace = HEARTBEAT_PATIENCE * node.heartbeat_interval * (node.status == "online")
        return float(node.online_until - grace) if node.last_activated_at else None

    return [
        RegisteredNode(node.node_id, node.public_key, node.status == "online", last_seen(node))
        for node in nodes
        if node.status != "unregistered"
    ]
