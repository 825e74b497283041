"""A second process for the `local` engine, since small networks hold Python's lock too long for threads."""

import logging
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress

from flwr.app import Context, Message

from fedsense.client_app import app
from fedsense.engines.workers import start_worker
from fedsense.flower_private import assume_server_identity
from fedsense.registry import method_class

Handler = Callable[[Message, Context], Message]


def _warm_up(strategy: str) -> None:
    logging.disable()  # a failure is repeated in the run's own process, which logs it
    assume_server_identity(0)
    method_class(strategy)


def _answer(message: Message, context: Context) -> Message:
    return app(message, context)


class Helper:
    """Answers messages in another process. While that is starting, or if it has died, this one answers."""

    def __init__(self, strategy: str) -> None:
        self._worker = start_worker()
        self._warmth = self._worker.submit(_warm_up, strategy)

    @property
    def is_ready(self) -> bool:
        return bool(self._warmth.done() and not self._warmth.exception())

    def __call__(self, message: Message, context: Context) -> Message:
        if self.is_ready:
            with suppress(BrokenExecutor):
                reply: Message = self._worker.submit(_answer, message, context).result()
                if not reply.has_error():
                    return reply
        return app(message, context)

    def close(self) -> None:
        """End the process. Call it when no message is in hand."""
        self._worker.shutdown(kill_workers=True)
