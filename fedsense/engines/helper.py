"""A second process for the `local` engine, since small networks hold Python's lock too long for threads.

`multiprocessing` would run the user's script again, or fork a process that has threads. This one
imports only fedsense, and ends when its standard input closes, so it cannot outlive the run.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from flwr.app import Context, Message

Handler = Callable[[Message, Context], Message]
PIPE_ERRORS = (OSError, EOFError, ValueError, pickle.UnpicklingError)


def _send(pipe: IO[bytes], value: object) -> None:
    pickle.dump(value, pipe)
    pipe.flush()


class Helper:
    """Answers messages in another process, with the handler that `make_handler` returns there.

    While that process is starting, or if it has died, `stand_in` answers in this one.
    """

    def __init__(self, make_handler: Callable[[], Handler], stand_in: Handler) -> None:
        self._stand_in = stand_in
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for the run, which then closes its helpers
        )
        self.is_ready = False
        self._starter = threading.Thread(target=self._start, args=[make_handler], daemon=True)
        self._starter.start()

    def _start(self, make_handler: Callable[[], Handler]) -> None:
        with suppress(*PIPE_ERRORS):
            self.is_ready = self._ask(make_handler)

    def _ask(self, question: object) -> Any:
        assert self._process.stdin and self._process.stdout
        _send(self._process.stdin, question)
        return pickle.load(self._process.stdout)

    def __call__(self, message: Message, context: Context) -> Message:
        if self.is_ready:
            try:
                reply: Message = self._ask((message, context))
                if not reply.has_error():  # a failure is repeated here, where its traceback can be seen
                    return reply
            except PIPE_ERRORS:
                self.is_ready = False
        return self._stand_in(message, context)

    def close(self) -> None:
        """End the process. Call it when no message is in hand."""
        with suppress(OSError), self._process:
            self._process.kill()
            self._starter.join()


def _serve() -> None:
    questions, answers = sys.stdin.buffer, os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a stray print must not enter the answers
    with suppress(EOFError):
        handler = pickle.load(questions)()
        _send(answers, True)
        while True:
            _send(answers, handler(*pickle.load(questions)))


if __name__ == "__main__":
    _serve()
