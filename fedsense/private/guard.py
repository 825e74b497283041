"""A device in a private run: all that it sends goes through here."""

import hmac
import logging
from dataclasses import replace

from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, RecordDict

from common.data.device_data import DeviceData
from common.errors import FedsenseError
from common.federation import DeviceProfile
from common.method import Method
from common.names import fold
from common.specs import BadPayloadError, as_declared, checked
from common.steps import Step, Task
from fedsense.node import Node
from fedsense.private.identity import Identity, device_secret, simulated_identity
from fedsense.private.masking import Masker
from fedsense.private.messages import RECORD, SEALED, Answer, Ask, derived
from fedsense.private.policy import Ledger, Policy
from fedsense.private.rules import check_step
from fedsense.runtime.phases import FINISH, INSPECT, SCORE, TRAIN
from fedsense.runtime.wire import read_arrays
from strategies.aggregation.neighbours import noise_makers
from strategies.aggregation.sealed import Codec, Terms

logger = logging.getLogger("fedsense")


def has_a_part(method: Method, phase: str, data: DeviceData) -> bool:
    """The server does not know who holds what, so it asks everybody. A device with nothing adds zeros."""
    needs_labels = method.supervised and (
        phase == TRAIN or (phase == FINISH and not method.finishes_without_labels)
    )
    return bool(
        (data.train.y >= 0).any() if needs_labels else len(data.test if phase == SCORE else data.train)
    )


class Guard:
    """Holds a run to its settings, and to the device's policy. The node must know its name by now."""

    def __init__(self, node: Node, run_id: str, policy: Policy) -> None:
        self._node, self._run_id, self._policy, self._settings = node, run_id, policy, node.settings
        self._folder, unit = node.private_dir, node.settings.dp_unit
        self._ledger = Ledger(self._folder, policy, unit) if unit and not node.simulated_nodes else None

    def _masker(self) -> Masker:
        node, name = self._node, str(self._node.name)
        if node.simulated_nodes:
            return Masker(simulated_identity(self._run_id, name), self._folder, self._policy.least_peers)
        identity = Identity.enrolled(name, self._folder, node.own_file("authority", "ca.crt"))
        return Masker(identity, self._folder, self._policy.least_peers)

    def token(self, data: DeviceData) -> str:
        """Return a stand-in for the data's digest. It shows a change, and no guess can be tested on it."""
        key = derived(device_secret(self._folder), "token")
        return hmac.new(key, f"{self._run_id} {data.split_digest}".encode(), "sha256").hexdigest()[:32]

    def profile(self, data: DeviceData) -> DeviceProfile:
        """Answer the roll call with only what must be agreed. Warnings about the files go to the log."""
        if self._settings.secure_sum:
            self._masker()
        if self._ledger:
            self._ledger.admit(self._run_id, self._settings)
        for text in () if self._node.simulated_nodes else data.notes:
            logger.warning(text)
        settings, trained, tested = self._settings, data.train.wearers, data.test.wearers
        if not self._node.simulated_nodes:  # its wearer goes by its name, and the settings show its side
            is_held = fold(data.device) in map(fold, settings.holdout_devices)
            own = (data.device,) * (settings.dataset == "recordings")
            trained, tested = own * (not is_held), own * (is_held or not settings.holdout_devices)
        return DeviceProfile(
            device=data.device,
            layout=data.layout,
            train_count=0,
            test_count=0,
            class_counts=(0,) * len(data.layout.classes),
            data_digest="private",
            split_digest=self.token(data),
            # A unit is the logger's, like the rate. But it is told from the samples, which noise must cover.
            acceleration_unit=None if settings.dp_epsilon else data.acceleration_unit,
            held_out=data.held_out,
            train_wearers=trained,
            test_wearers=tested,
            simulated_nodes=self._node.simulated_nodes,
        )

    def keys(self, content: RecordDict) -> RecordDict:
        """Take the stages of a secure sum that need no data."""
        asked, masker = Ask.read(content), self._masker()
        answer = Answer(
            shares=masker.unmask(asked.unmask) if asked.unmask else {},
            boxes=masker.share(asked.share) if asked.share else {},
            advert=masker.advertise(asked.advertise) if asked.advertise else None,
        )
        return RecordDict({RECORD: answer.to_record()})

    def upload(self, method: Method, step: Step, phase: str, task: Task, content: RecordDict) -> RecordDict:
        """Take a step, check the upload as the server no longer can, and seal it."""
        settings, asked = self._settings, Ask.read(content).upload
        if asked is None or phase == INSPECT or bool(asked.rho) != bool(settings.dp_unit):
            raise BadPayloadError("it asks for more than the run's settings allow")
        check_step(step, settings)
        makers = noise_makers(asked.devices) if settings.secure_sum else 1
        arrays, upload = read_arrays(content, step.down(), is_shared=True), None
        codec = Codec(step, Terms(asked.devices, asked.samples, settings.dp_unit, asked.rho, makers), arrays)
        if has_a_part(method, phase, task.data):
            upload = step.local(arrays, task)
            try:
                spec = step.up(upload.count)
                upload = replace(upload, arrays=checked(as_declared(upload.arrays, spec), spec))
                if not all(abs(value) < 1e30 for value in upload.diagnostics.values()):
                    raise BadPayloadError("its figures are not finite")
            except BadPayloadError as error:
                logger.error("An upload was kept back: %s", error)
                raise FedsenseError("its upload failed its own check. Its log has the cause.") from None
            upload = step.receive(upload, arrays, task.data.device)
        vector = codec.seal(upload)
        if settings.secure_sum:
            self._masker().mask(asked, vector)
        if self._ledger:
            self._ledger.charge(self._run_id, phase, asked.rho)
        reply = self.keys(content) if settings.secure_sum else RecordDict({RECORD: Answer().to_record()})
        reply["arrays"] = ArrayRecord({SEALED: FlowerArray(codec.pack(vector))})
        return reply
