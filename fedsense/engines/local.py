"""The `local` engine: the ServerApp's loop and the ClientApp in one process.

This is the only file that uses Flower's private API: it sets `TaskIdentity`, and builds messages
with their own `Metadata`.
"""

import itertools
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager

from flwr.app import Context, Error, Message, Metadata, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from threadpoolctl import threadpool_limits

from common.settings import Settings
from common.store.run_folder import Summary
from fedsense.client_app import app
from fedsense.engines.simulation import prepare_simulation, worker_count
from fedsense.node import forget_simulation
from fedsense.serve import serve
from strategies.loop.events import Listener
from strategies.loop.exchange import NodeList

SERVER_NODE = 1
FIRST_NODE = 2
PULL_SECONDS = 0.5
_run_ids = itertools.count(1)

Handler = Callable[[Message, Context], Message]


class LocalGrid(NodeList):
    """Runs each node's messages on a pool of threads, one at a time for each node."""

    def __init__(
        self, node_configs: list[dict[str, int | str]], workers: int, handler: Handler = app
    ) -> None:
        run_id = next(_run_ids)
        self._contexts = {
            node: Context(run_id, node, {**config}, RecordDict(), {})
            for node, config in enumerate(node_configs, FIRST_NODE)
        }
        super().__init__(self._contexts)
        self._busy = {node: threading.Lock() for node in self._contexts}
        self._handler = handler
        self._pool = futures.ThreadPoolExecutor(workers)
        self._pending: dict[str, futures.Future[Message]] = {}
        self._message_ids = itertools.count()
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, run_id, SERVER_NODE

    def push_messages(self, messages: Iterable[Message]) -> list[str]:  # type: ignore[override]
        self._pending.clear()  # the loop has stopped waiting for earlier ones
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
            request = Message(content=message.content, metadata=metadata)  # type: ignore[call-overload]
            self._pending[message_id] = self._pool.submit(self._answer, request)
        return list(self._pending)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:  # type: ignore[override]
        asked = {self._pending[message_id]: message_id for message_id in message_ids}
        done = futures.wait(asked, timeout=PULL_SECONDS).done
        return [self._pending.pop(asked[future]).result() for future in done]

    def _answer(self, request: Message) -> Message:
        metadata = request.metadata
        with self._busy[metadata.dst_node_id]:
            if time.time() < metadata.created_at + metadata.ttl:
                reply = self._handler(request, self._contexts[metadata.dst_node_id])
                if time.time() < metadata.created_at + metadata.ttl:
                    return reply
        return Message(Error(0, f"no reply within the time-out of {metadata.ttl:g} s"), reply_to=request)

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


def run_local(settings: Settings, listener: Listener, *, report: bool = True) -> Summary:
    """Run a simulation in this process."""
    settings = prepare_simulation(settings)
    assert settings.num_clients is not None
    with _borrowed_process():
        grid = LocalGrid(simulated_nodes(settings.num_clients), worker_count(settings))
        try:
            return serve(grid, settings, listener, report=report)
        finally:
            grid.close()
