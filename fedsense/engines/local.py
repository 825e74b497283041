"""The `local` engine: the ServerApp's loop and the ClientApp, without Flower's processes.

This is the only file that uses Flower's private API: it sets `TaskIdentity`, and builds messages
with their own `Metadata`.
"""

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

from flwr.app import Context, Error, Message, Metadata, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from threadpoolctl import threadpool_limits

from common.payloads import Receipt
from common.settings import Settings
from common.store.run_folder import Summary
from fedsense.client_app import app
from fedsense.engines.helper import Handler, Helper
from fedsense.engines.simulation import gpu_count, prepare_simulation, worker_count
from fedsense.methods import method_class, method_row
from fedsense.node import forget_simulation
from fedsense.serve import serve
from strategies.loop.events import Listener
from strategies.loop.exchange import NodeList

SERVER_NODE = 1
FIRST_NODE = 2
PULL_SECONDS = 0.5
_run_ids = itertools.count(1)


def _assume_identity(run_id: int) -> None:
    TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, run_id, SERVER_NODE


def _kind(request: Message) -> tuple[int, str]:
    return request.metadata.dst_node_id, request.metadata.message_type


class LocalGrid(NodeList):
    """Runs as many messages at once as it has handlers, but one at a time for each node."""

    def __init__(self, node_configs: list[dict[str, int | str]], handlers: list[Handler]) -> None:
        run_id = next(_run_ids)
        self._contexts = {
            node: Context(run_id, node, {**config}, RecordDict(), {})
            for node, config in enumerate(node_configs, FIRST_NODE)
        }
        super().__init__(self._contexts)
        self._busy = {node: threading.Lock() for node in self._contexts}
        self._idle: queue.LifoQueue[Handler] = queue.LifoQueue()
        for handler in reversed(handlers):
            self._idle.put(handler)
        self._pool = futures.ThreadPoolExecutor(len(handlers))
        self._cpu_seconds: dict[tuple[int, str], float] = {}
        self._pending: dict[str, futures.Future[Message]] = {}
        self._message_ids = itertools.count()
        _assume_identity(run_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:  # type: ignore[override]
        self._pending.clear()  # the loop has stopped waiting for earlier ones
        requests = {}
        for message in messages:
            old, message_id = message.metadata, str(next(self._message_ids))
            metadata = Metadata(
                old.run_id,
                message_id,
                SERVER_NODE,
                old.dst_node_id,
                "",
                "",
                old.created_at,
                old.ttl,
                old.message_type,
            )
            requests[message_id] = Message(content=message.content, metadata=metadata)  # type: ignore[call-overload]
        # With the longest first, no core waits at the end of a round for one large device.
        for message_id in sorted(requests, key=lambda key: -self._cpu_seconds.get(_kind(requests[key]), 0)):
            self._pending[message_id] = self._pool.submit(self._answer, requests[message_id])
        return list(requests)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:  # type: ignore[override]
        asked = {self._pending[message_id]: message_id for message_id in message_ids}
        done = futures.wait(asked, timeout=PULL_SECONDS).done
        return [self._pending.pop(asked[future]).result() for future in done]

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
            self._cpu_seconds[_kind(request)] = Receipt.read(reply.content).cpu_seconds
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


def _warm_app(settings: Settings) -> Handler:
    """Return a helper's ClientApp, with the slow imports done."""
    _assume_identity(0)
    method_class(settings.strategy)
    return app


def _handlers(settings: Settings, stack: ExitStack) -> list[Handler]:
    """Return a handler for each worker. NumPy's products and a GPU run side by side on threads alone."""
    count = worker_count(settings)
    if not method_row(settings.strategy).needs_torch or gpu_count(settings):
        return [app] * count
    warm_app = partial(_warm_app, settings)
    return [app, *(stack.enter_context(closing(Helper(warm_app, app))) for _ in range(count - 1))]


def run_local(settings: Settings, listener: Listener, *, report: bool = True) -> Summary:
    """Run a simulation, with the server in this process."""
    settings = prepare_simulation(settings, listener)
    assert settings.num_clients is not None
    with _borrowed_process(), ExitStack() as stack:
        grid = LocalGrid(simulated_nodes(settings.num_clients), _handlers(settings, stack))
        stack.callback(grid.close)
        return serve(grid, settings, listener, report=report)
