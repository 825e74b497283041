"""Flower's ClientApp: thin handlers that check a request and take the device's side of its step."""

import logging
import time
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import cast

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from common.device_data import DeviceData
from common.errors import FedsenseError, is_out_of_memory, out_of_memory
from common.agreement import Agreement
from common.method import Method
from common.phases import INSPECT, QUERIES, REPORT, SCALE, SCORE
from common.specs import BadPayloadError
from common.steps import Task
from common.store.model_file import install_model
from fedsense.aggregation.choice import sealer_for
from fedsense.aggregation.private.policy import Policy
from fedsense.aggregation.private.rules import check_classes, check_settings
from fedsense.aggregation.sealer import Sealer
from fedsense.data.selection import part_of
from fedsense.registry import bind_method, method_class
from fedsense.runtime.continuation import is_sum_of_windows
from fedsense.runtime.node import Node
from fedsense.runtime.schedule import steps_of
from fedsense.runtime.threads import limit_threads
from fedsense.runtime.wire import DeviceMetrics, Refusal, RunConfig, StepConfig, profile_content
from fedsense.store.device_state import DeviceState
from fedsense.store.receipts import Receipts

app = ClientApp()
logger = logging.getLogger("fedsense")


class Request:
    """A message, with the node that it reached."""

    def __init__(self, message: Message, context: Context) -> None:
        self.content, self.phase = message.content, message.metadata.message_type
        self.run_config = RunConfig.read(self.content)
        self.node = Node(context, self.run_config.settings)
        self.state: DeviceState | None = None

    @cached_property
    def policy(self) -> Policy:
        """The owner's policy, if it admits the run."""
        node = self.node
        policy = (
            Policy.load(node.policy_path) if node.policy_path else Policy.parse({"require-secure-sum": False})
        )
        policy.admit(node.settings)
        check_settings(node.settings, method := method_class(node.settings.strategy))
        check_classes(node.settings, method, is_real=not node.simulated_nodes)
        return policy

    def data(self, *, is_roll_call: bool = False) -> DeviceData:
        """Return the device's samples. Nothing reads them for a run that the policy refuses."""
        _ = self.policy
        for_features = method_class(self.node.settings.strategy).takes_features(self.node.settings)
        return self.node.data(self.run_config.run_id, for_features=for_features, is_roll_call=is_roll_call)

    @property
    def sealer(self) -> Sealer:
        """What answers for this device, which must know its name by now."""
        node = self.node
        return sealer_for(
            node.settings, self.run_config.run_id, self.policy, node.simulated_nodes, lambda: node.home
        )

    def receipts(self, data: DeviceData) -> Receipts:
        return Receipts(self.node.state_dir, data, self.run_config.counted)

    def answer(self, phase: str, data: DeviceData, method: Method) -> RecordDict:
        """Take the step that the message names."""
        node, federation, step_config = self.node, method.federation, StepConfig.read(self.content)
        if self.run_config.counted and phase != INSPECT:
            data = self.receipts(data).marked()
        self.state = DeviceState(
            node.state_dir, self.run_config.run_id, data.device, step_config.accepted_round
        )
        is_scored = phase == SCORE or (phase == REPORT and step_config.is_last)
        data = part_of(data.with_classes(federation.layout.classes), step_config.part, is_scored=is_scored)
        task = Task(node.settings, federation, data, step_config.server_round, self.state, node.cache)
        steps = steps_of(method, phase, step_config.server_round, is_last=step_config.is_last)
        return self.sealer.seal(method, steps[step_config.index], phase, task, self.content)


@lru_cache(maxsize=1)
def _method(run_config: RunConfig) -> Method:
    assert run_config.federation is not None
    return bind_method(run_config.settings, run_config.federation)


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
            # Any text may quote the data, so a real device sends none that it has not worded itself.
            text = str(error) if request and request.node.simulated_nodes else "its log has the details."
            is_full = is_out_of_memory(error)
            reason = out_of_memory(MemoryError(text)) if is_full else f"{type(error).__name__}: {text}"
            if not is_out_of_memory(error):
                logger.exception("A fedsense handler failed")
        else:
            was_lost = request.state is not None and request.state.was_lost
            seconds = (time.thread_time() - started) * (
                request.state is not None and request.sealer.tells_cpu_time
            )
            content["device-metrics"] = DeviceMetrics(seconds, was_lost).to_record()
            return Message(content, reply_to=message)
        return Message(Refusal(reason, request.node.name if request else None).to_error(), reply_to=message)

    return handle


@app.query("roll_call")
@handler
def roll_call(request: Request) -> RecordDict:
    """Say who this device is and what it holds. Under `collect-for`, add its part of the scaling."""
    data, node = request.data(is_roll_call=True), request.node
    if not node.simulated_nodes:
        node.cache.prune()
        request.sealer.enrol(cast(bytes, request.content.config_records["roster"]["file"]))
    profile = request.sealer.profile(data)
    if is_sum_of_windows(node.settings):
        receipts = request.receipts(data)
        profile = profile.model_copy(update={"overlap": receipts.issue(request.run_config.run_id)})
        if not node.simulated_nodes:
            receipts.prune()
    if "step-config" not in request.content:
        return profile_content(profile)
    method = bind_method(request.run_config.settings, Agreement.unscaled(data.layout))
    return RecordDict({**request.answer(SCALE, data, method), **profile_content(profile)})


@handler
def take_step(request: Request) -> RecordDict:
    """Answer a step of a run whose roll call it has had."""
    data = request.data()
    if request.sealer.token(data) != StepConfig.read(request.content).split_digest:
        raise FedsenseError("its data has changed since the roll call.")
    return request.answer(request.phase, data, _method(request.run_config))


for register in (app.train(), app.evaluate(), *(app.query(phase.partition(".")[2]) for phase in QUERIES)):
    register(take_step)


@app.query("secure")
@handler
def exchange_keys(request: Request) -> RecordDict:
    """Take a stage of a secure sum that needs no data."""
    if request.node.simulated_nodes:
        request.data()  # which tells it its name
    return request.sealer.exchange_keys(request.content)


@app.query("install")
@handler
def install(request: Request) -> RecordDict:
    """Keep the finished model on this device's disk."""
    install_model(request.content.config_records["model"]["file"], request.node.model_path)
    return RecordDict()
