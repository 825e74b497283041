"""Flower's ClientApp: thin handlers that check a request and take the device's side of its step."""

import logging
import time
from collections.abc import Callable
from typing import cast

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from common.errors import FedsenseError, is_out_of_memory, out_of_memory
from common.phases import QUERIES
from common.specs import BadPayloadError
from common.store.model_file import install_model
from fedsense.runtime.request import Request
from fedsense.runtime.threads import limit_threads
from fedsense.runtime.wire import DeviceMetrics, Refusal, RunConfig, profile_content

app = ClientApp()
logger = logging.getLogger("fedsense")


def _request(message: Message, context: Context) -> Request:
    if RunConfig.read(message.content).settings.is_table:
        from fedsense.tables.device import TableRequest

        return TableRequest(message, context)
    return Request(message, context)


def handler(answer: Callable[[Request], RecordDict]) -> Callable[[Message, Context], Message]:
    """Wrap an answer for Flower. Any failure becomes an error reply with the device's name and the cause."""

    def handle(message: Message, context: Context) -> Message:
        started, request = time.thread_time(), None
        try:
            request = _request(message, context)
            limit_threads(request.node.settings.threads)
            content = answer(request)
        except BadPayloadError as error:
            reason = f"it refused the server's message: {error}"
        except (FedsenseError, OSError) as error:
            reason = str(error)
        except Exception as error:
            # Any text may quote the data, so a real device sends none that it has not worded itself.
            text = str(error) if request and request.node.simulated_nodes else "its log has the details."
            is_full = is_out_of_memory(error)
            reason = out_of_memory(MemoryError(text)) if is_full else f"{type(error).__name__}: {text}"
            if not is_out_of_memory(error):
                logger.exception("A fedsense handler failed")
        else:
            seconds = (time.thread_time() - started + request.other_threads_seconds) * request.tells_cpu_time
            content["device-metrics"] = DeviceMetrics(seconds, request.has_lost_state).to_record()
            return Message(content, reply_to=message)
        return Message(Refusal(reason, request.node.name if request else None).to_error(), reply_to=message)

    return handle


@app.query("roll_call")
@handler
def roll_call(request: Request) -> RecordDict:
    """Say who this device is and what it holds."""
    return profile_content(request.profile(cast(bytes, request.content.config_records["roster"]["file"])))


@handler
def take_step(request: Request) -> RecordDict:
    """Answer a step of a run whose roll call it has had."""
    return request.answer()


for register in (app.train(), app.evaluate(), *(app.query(phase.partition(".")[2]) for phase in QUERIES)):
    register(take_step)


@app.query("install")
@handler
def install(request: Request) -> RecordDict:
    """Keep the finished model on this device's disk."""
    install_model(request.content.config_records["model"]["file"], request.node.model_path)
    return RecordDict()
