"""The `local` engine: the ServerApp's loop and the ClientApp, without Flower's processes."""

import itertools
import logging
import queue
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, NoReturn

from flwr.app import Context, Error, Message, RecordDict
from flwr.serverapp import Grid
from threadpoolctl import threadpool_limits

from common.settings import Settings
from fedsense.aggregation.payloads import unpack_shared
from fedsense.client_app import app
from fedsense.engines.helper import Handler, Helper
from fedsense.engines.simulation import gpu_count, prepare_simulation, worker_count
from fedsense.flower_private import SERVER_NODE, assume_server_identity, with_id
from fedsense.registry import method_class
from fedsense.runtime.events import Listener
from fedsense.runtime.node import forget_simulation
from fedsense.runtime.wire import DeviceMetrics
from fedsense.serve import serve
from fedsense.store.run_folder import Summary

FIRST_NODE = SERVER_NODE + 1
PULL_SECONDS = 0.5
PULL_BATCH = 16  # a server that woke for each reply would slow the devices, which share its interpreter
_run_ids = itertools.count(1)


def _kind(request: Message) -> tuple[int, str]:
    return request.metadata.dst_node_id, request.metadata.message_type


class _Inbox:
    """Collects the replies."""

    def __init__(self) -> None:
        self._expected = 0
        self._changed = threading.Condition()
        self._replies: dict[str, futures.Future[Message]] = {}

    def expect(self, count: int) -> None:
        with self._changed:
            self._expected += count

    def put(self, message_id: str, reply: futures.Future[Message]) -> None:
        with self._changed:
            self._replies[message_id] = reply
            self._expected -= 1
            if len(self._replies) >= PULL_BATCH or not self._expected:
                self._changed.notify()

    def take(self, message_ids: Iterable[str]) -> list[Message]:
        wanted = list(message_ids)
        with self._changed:
            if self._replies.keys().isdisjoint(wanted) and len(self._replies) < PULL_BATCH and self._expected:
                self._changed.wait(PULL_SECONDS)
            return [self._replies.pop(each).result() for each in wanted if each in self._replies]


class LocalGrid(Grid):
    """Runs as many messages at once as it has handlers, but one at a time for each node."""

    def __init__(self, node_configs: list[dict[str, int | str]], handlers: list[Handler]) -> None:
        run_id = next(_run_ids)
        self._contexts = {
            node: Context(run_id, node, {**config}, RecordDict(), {})
            for node, config in enumerate(node_configs, FIRST_NODE)
        }
        self._busy = {node: threading.Lock() for node in self._contexts}
        self._idle: queue.LifoQueue[Handler] = queue.LifoQueue()
        for handler in reversed(handlers):
            self._idle.put(handler)
        self._pool = futures.ThreadPoolExecutor(len(handlers))
        self._cpu_seconds: dict[tuple[int, str], float] = {}
        self._inbox = _Inbox()
        self._message_ids = itertools.count()
        assume_server_identity(run_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError("The round loop only pushes and pulls messages.")

    set_run = create_message = send_and_receive = _refuse

    @property
    def run(self) -> NoReturn:
        self._refuse()

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        requests = {(key := str(next(self._message_ids))): with_id(message, key) for message in messages}
        self._inbox.expect(len(requests))
        # With the longest first, no core waits at the end of a round for one large device.
        for message_id in sorted(requests, key=lambda key: -self._cpu_seconds.get(_kind(requests[key]), 0)):
            future = self._pool.submit(self._answer, requests[message_id])
            future.add_done_callback(partial(self._inbox.put, message_id))
        return list(requests)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return self._inbox.take(message_ids)

    def _answer(self, request: Message) -> Message:
        metadata = request.metadata
        with self._busy[metadata.dst_node_id]:
            if time.time() < metadata.created_at + metadata.ttl:
                reply = self._handle(request)
                if time.time() < metadata.created_at + metadata.ttl:
                    return reply
        return Message(Error(0, f"no reply within the time-out of {metadata.ttl:g} s"), reply_to=request)

    def _handle(self, request: Message) -> Message:
        handler = self._idle.get()
        try:
            reply = handler(request, self._contexts[request.metadata.dst_node_id])
        finally:
            self._idle.put(handler)
        if reply.has_content():
            self._cpu_seconds[_kind(request)] = DeviceMetrics.read(reply.content).cpu_seconds
        return reply

    def close(self) -> None:
        """Drop the queued messages, and wait for those in hand."""
        self._pool.shutdown(cancel_futures=True)


def simulated_nodes(count: int) -> list[dict[str, int | str]]:
    """Return the node configs that Flower's simulation gives."""
    return [{"partition-id": number, "num-partitions": count} for number in range(count)]


@contextmanager
def _borrowed_process() -> Iterator[None]:
    """Silence Flower's own log for the run, and give the caller's thread counts back afterwards."""
    logger, torch = logging.getLogger("flwr"), sys.modules.get("torch")
    level, torch_threads = logger.level, torch.get_num_threads() if torch else 0
    logger.setLevel(logging.ERROR)
    try:
        with threadpool_limits():
            yield
    finally:
        logger.setLevel(level)
        if torch:
            torch.set_num_threads(torch_threads)
        forget_simulation()
        unpack_shared.cache_clear()


def _handlers(settings: Settings, stack: ExitStack) -> list[Handler]:
    """Return a handler for each worker. NumPy's products and a GPU run side by side on threads alone."""
    count = worker_count(settings)
    if not method_class(settings.strategy).has_network or gpu_count(settings):
        return [app] * count
    return [app, *(stack.enter_context(closing(Helper(settings.strategy))) for _ in range(count - 1))]


def run_local(
    settings: Settings,
    listener: Listener,
    *,
    report: bool = True,
    inspects: bool = True,
    is_reversed: bool = False,
) -> Summary:
    """Run a simulation, with the server in this process. `is_reversed` gives devices other node ids."""
    settings = prepare_simulation(settings, listener)
    assert settings.num_clients is not None
    with _borrowed_process(), ExitStack() as stack:
        grid = LocalGrid(
            simulated_nodes(settings.num_clients)[:: -1 if is_reversed else 1], _handlers(settings, stack)
        )
        stack.callback(grid.close)
        return serve(grid, settings, listener, report=report, inspects=inspects)
