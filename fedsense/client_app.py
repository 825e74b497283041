"""Flower's ClientApp: thin handlers that check a request and take the device's side of its step."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from common.data.device_data import DeviceData, count_classes
from common.errors import FedsenseError, is_out_of_memory, out_of_memory
from common.federation import MAX_NOTE_LENGTH, MAX_NOTES, DeviceProfile
from common.method import Method
from common.privacy import withhold_small
from common.specs import BadPayloadError, as_declared
from common.steps import Task
from common.store.device_state import DeviceState
from common.store.model_file import install_model
from fedsense.node import Node
from fedsense.private.enrolment import apply
from fedsense.private.guard import Guard
from fedsense.private.policy import Policy
from fedsense.private.rules import check_settings
from fedsense.registry import method_class
from fedsense.runtime.phases import QUERIES, steps_of
from fedsense.runtime.threads import limit_threads
from fedsense.runtime.wire import (
    Briefing,
    Envelope,
    Receipt,
    Refusal,
    profile_content,
    read_arrays,
    upload_content,
)

app = ClientApp()
logger = logging.getLogger("fedsense")


class Request:
    """A message, with the node that it reached."""

    def __init__(self, message: Message, context: Context) -> None:
        self.content, self.phase = message.content, message.metadata.message_type
        self.briefing = Briefing.read(self.content)
        self.node = Node(context, self.briefing.settings)
        self.state: DeviceState | None = None

    @cached_property
    def policy(self) -> Policy:
        """The owner's policy, if it admits the run."""
        node = self.node
        policy = Policy.load(node.policy_path) if node.policy_path else Policy()
        policy.admit(node.settings)
        check_settings(node.settings, method_class(node.settings.strategy))
        return policy

    def data(self, *, is_roll_call: bool = False) -> DeviceData:
        """Return the device's samples. Nothing reads them for a run that the policy refuses."""
        _ = self.policy
        for_features = method_class(self.node.settings.strategy).takes_features(self.node.settings)
        return self.node.data(self.briefing.run_id, for_features=for_features, is_roll_call=is_roll_call)

    @property
    def guard(self) -> Guard:
        return Guard(self.node, self.briefing.run_id, self.policy)

    def task(self, envelope: Envelope) -> tuple[Method, Task]:
        """Return the run's method, and this device's part in the round."""
        node, federation = self.node, self.briefing.federation
        assert federation is not None
        data, method = self.data(), _method(self.briefing)
        if (
            self.guard.token(data) if node.settings.is_private else data.split_digest
        ) != envelope.split_digest:
            raise FedsenseError("its data has changed since the roll call.")
        self.state = DeviceState(node.state_dir, self.briefing.run_id, data.device, envelope.accepted_round)
        data = data.with_classes(federation.layout.classes)
        return method, Task(node.settings, federation, data, envelope.server_round, self.state, node.cache)


@lru_cache(maxsize=1)
def _method(briefing: Briefing) -> Method:
    assert briefing.federation is not None
    return method_class(briefing.settings.strategy).bind(briefing.settings, briefing.federation)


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
            reason = out_of_memory(error) if is_out_of_memory(error) else f"{type(error).__name__}: {error}"
            if not is_out_of_memory(error):
                logger.exception("A fedsense handler failed")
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
    data = request.data(is_roll_call=True)
    if not node.simulated_nodes:
        node.cache.prune()
    if node.settings.is_private:
        return profile_content(request.guard.profile(data))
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
        held_out=data.held_out,
        train_wearers=data.train.wearers if train_count else (),
        test_wearers=data.test.wearers if test_count else (),
        simulated_nodes=node.simulated_nodes,
    )
    return profile_content(profile)


@handler
def take_step(request: Request) -> RecordDict:
    """Answer the step that the message names."""
    envelope = Envelope.read(request.content)
    method, task = request.task(envelope)
    step = steps_of(method, request.phase, envelope.server_round, is_last=envelope.is_last)[envelope.index]
    if task.settings.is_private:
        return request.guard.upload(method, step, request.phase, task, request.content)
    upload = step.local(read_arrays(request.content, step.down(), is_shared=True), task)
    try:
        return upload_content(replace(upload, arrays=as_declared(upload.arrays, step.up(upload.count))))
    except BadPayloadError as error:
        raise FedsenseError(f"its upload is not what {type(step).__name__} declares: {error}") from None


for register in (app.train(), app.evaluate(), *(app.query(phase.partition(".")[2]) for phase in QUERIES)):
    register(take_step)


@app.query("secure")
@handler
def exchange_keys(request: Request) -> RecordDict:
    """Take a stage of a secure sum that needs no data."""
    if request.node.simulated_nodes:
        request.data()  # which tells it its name
    return request.guard.keys(request.content)


@app.query("enrol")
@handler
def enrol(request: Request) -> RecordDict:
    """Show this device's key to the authority, or keep its certificate."""
    return apply(request.node, request.content)


@app.query("install")
@handler
def install(request: Request) -> RecordDict:
    """Keep the finished model on this device's disk."""
    install_model(request.content.config_records["model"]["file"], request.node.model_path)
    return RecordDict()
