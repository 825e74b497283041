"""Flower's ClientApp: thin handlers that check a request and call the method's NumPyClient."""

import logging
import time
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from common.data.device_data import count_classes
from common.data.scaling import scaling_sums
from common.errors import FedsenseError
from common.federation import MAX_NOTE_LENGTH, MAX_NOTES, DeviceProfile
from common.method import Method, Task
from common.payloads import (
    Briefing,
    Envelope,
    Receipt,
    Refusal,
    RollCallAnswer,
    Upload,
    as_scalar,
    from_scalar,
    read_arrays,
)
from common.privacy import withhold_small, withhold_small_classes
from common.specs import BadPayloadError
from common.store.cache import Entry
from common.store.device_state import DeviceState
from common.store.model_file import install_model
from common.threads import limit_threads
from fedsense.methods import method_class
from fedsense.node import Node

app = ClientApp()
logger = logging.getLogger("fedsense")


class Request:
    """A message, with the node that it reached."""

    def __init__(self, message: Message, context: Context) -> None:
        self.content = message.content
        self.briefing = Briefing.read(self.content)
        self.node = Node(context, self.briefing.settings)
        self.state: DeviceState | None = None

    def task(self) -> tuple[Method, Task]:
        """Return the run's method, and this device's part in the round."""
        node, federation, envelope = self.node, self.briefing.federation, Envelope.read(self.content)
        assert federation is not None
        method = _method(self.briefing)
        data = node.data(self.briefing.run_id, for_features=method.needs_features)
        if data.split_digest != envelope.split_digest:
            raise FedsenseError("its data has changed since the roll call.")
        self.state = DeviceState(node.state_dir, self.briefing.run_id, data.device, envelope.accepted_round)
        data = data.with_classes(federation.layout.classes)
        return method, Task(node.settings, federation, data, envelope.server_round, self.state, node.cache)


@lru_cache(maxsize=1)
def _method(briefing: Briefing) -> Method:
    assert briefing.federation is not None
    return method_class(briefing.settings.strategy)(briefing.settings, briefing.federation)


def handler(answer: Callable[[Request], RecordDict]) -> Callable[[Message, Context], Message]:
    """Wrap an answer for Flower. Any failure becomes an error reply with the device's name and the cause."""

    def handle(message: Message, context: Context) -> Message:
        started, request = time.thread_time(), None
        try:
            request = Request(message, context)
            limit_threads(request.node.settings.threads)
            content = answer(request)
        except BadPayloadError as error:
            reason = f"it refused the server's message: {error}"
        except (FedsenseError, OSError) as error:
            reason = str(error)
        except Exception as error:
            logger.exception("A fedsense handler failed")
            reason = f"{type(error).__name__}: {error}"
        else:
            was_lost = request.state is not None and request.state.was_lost
            content["receipt"] = Receipt(time.thread_time() - started, was_lost).to_record()
            return Message(content, reply_to=message)
        return Message(Refusal(reason, request.node.name if request else None).to_error(), reply_to=message)

    return handle


@app.query("roll_call")
@handler
def roll_call(request: Request) -> RecordDict:
    """Say who this device is and what it holds."""
    node, min_count = request.node, request.node.settings.min_count
    for_features = method_class(node.settings.strategy).needs_features
    data = node.data(request.briefing.run_id, for_features=for_features, is_roll_call=True)
    if not node.simulated_nodes:
        node.cache.prune()

    def compute() -> Entry:
        return dict(zip(("sums", "squares"), scaling_sums(data.train.x, data.layout), strict=True)), {}

    sums = node.cache.fetch("scaling", (data.split_digest, data.layout.model_dump()), compute)[0]
    train_count, test_count = withhold_small(np.array([len(data.train), len(data.test)]), min_count).tolist()
    profile = DeviceProfile(
        device=data.device,
        layout=data.layout,
        train_count=train_count,
        test_count=test_count,
        class_counts=withhold_small(
            count_classes(data.train.y, len(data.layout.classes)), min_count
        ).tolist(),
        data_digest=data.data_digest,
        split_digest=data.split_digest,
        notes=tuple(text[:MAX_NOTE_LENGTH] for text in data.notes[:MAX_NOTES]),
        acceleration_unit=data.acceleration_unit,
        simulated_nodes=node.simulated_nodes,
    )
    return RollCallAnswer(
        profile, **{name: total * bool(train_count) for name, total in sums.items()}
    ).to_content()


@app.train()
@handler
def train(request: Request) -> RecordDict:
    """Run one round of local training."""
    method, task = request.task()
    download = read_arrays(request.content, method.download_spec())
    arrays, count, metrics = method.client(task).fit(list(download.values()), {})
    named = dict(zip(method.upload_spec(count), arrays, strict=True))
    return Upload(named, count, {name: float(value) for name, value in metrics.items()}).to_content()


@app.query("calibrate")
@handler
def calibrate(request: Request) -> RecordDict:
    """Return the sums that the method needs to turn the global arrays into a model."""
    method, task = request.task()
    download = read_arrays(request.content, method.download_spec())
    properties = method.client(task).get_properties({"arrays": as_scalar(download)})
    return Upload(from_scalar(properties["arrays"]), len(task.data.train), {}).to_content()


@app.evaluate()
@handler
def evaluate(request: Request) -> RecordDict:
    """Count the model's answers on the held-out samples."""
    method, task = request.task()
    model = read_arrays(request.content, method.evaluation_spec())
    loss, count, extras = method.client(task).evaluate(list(model.values()), {})
    counts = withhold_small_classes(from_scalar(extras["arrays"]), task.settings.min_count)
    return Upload(counts, count, {"loss": loss}).to_content()


@app.query("install")
@handler
def install(request: Request) -> RecordDict:
    """Keep the finished model on this device's disk."""
    install_model(request.content.config_records["model"]["file"], request.node.model_path)
    return RecordDict()
