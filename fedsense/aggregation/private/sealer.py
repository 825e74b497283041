"""A device in a private run: all that it sends goes through here."""

import hmac
import logging
from dataclasses import replace

from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, RecordDict

from common.device_data import DeviceData
from common.errors import FedsenseError
from common.federation import SEALED_DATA, DeviceProfile
from common.method import Method
from common.names import fold
from common.phases import FINISH, INSPECT, SCORE, TRAIN
from common.settings import Settings
from common.specs import BadPayloadError, as_declared, checked
from common.steps import Step, Task
from fedsense.aggregation.payloads import read_arrays
from fedsense.aggregation.private.identity import Home, Identity, device_secret, simulated_identity
from fedsense.aggregation.private.masking import Masker
from fedsense.aggregation.private.messages import RECORD, SEALED, Answer, Ask, derived
from fedsense.aggregation.private.neighbours import noise_makers
from fedsense.aggregation.private.policy import Ledger, Policy
from fedsense.aggregation.private.rules import check_step
from fedsense.aggregation.private.sealed import Codec, Terms
from fedsense.aggregation.sealer import Sealer

logger = logging.getLogger("fedsense")


def has_a_part(method: Method, phase: str, data: DeviceData) -> bool:
    """The server does not know who holds what, so it asks everybody. A device with nothing adds zeros."""
    needs_labels = method.supervised and (
        phase == TRAIN or (phase == FINISH and not method.finishes_without_labels)
    )
    return bool(
        (data.train.y >= 0).any() if needs_labels else len(data.test if phase == SCORE else data.train)
    )


class PrivateSealer(Sealer):
    """Holds a run to its settings, and to the device's policy."""

    def __init__(self, settings: Settings, run_id: str, policy: Policy, home: Home) -> None:
        self._settings, self._run_id, self._policy, self._home = settings, run_id, policy, home
        unit = settings.dp_unit
        self._ledger = Ledger(home.folder, policy, unit) if unit and not home.simulated_nodes else None

    def _masker(self) -> Masker:
        home = self._home
        if home.simulated_nodes:
            return Masker(
                simulated_identity(self._run_id, home.device), home.folder, self._policy.least_peers
            )
        return Masker(
            Identity.enrolled(home.device, home.folder, home.authority), home.folder, self._policy.least_peers
        )

    def token(self, data: DeviceData) -> str:
        """Return a stand-in for the data's digest. It shows a change, and no guess can be tested on it."""
        key = derived(device_secret(self._home.folder), "token")
        return hmac.new(key, f"{self._run_id} {data.split_digest}".encode(), "sha256").hexdigest()[:32]

    def profile(self, data: DeviceData) -> DeviceProfile:
        """Answer the roll call with only what must be agreed. Warnings about the files go to the log."""
        if self._settings.secure_sum:
            self._masker()
        if self._ledger:
            self._ledger.admit(self._run_id, self._settings)
        for text in () if self._home.simulated_nodes else data.notes:
            logger.warning(text)
        settings, trained, tested = self._settings, data.train.wearers, data.test.wearers
        if not self._home.simulated_nodes:  # its wearer goes by its name, and the settings show its side
            is_held = fold(data.device) in map(fold, settings.holdout_devices)
            own = (data.device,) * (settings.dataset == "recordings")
            trained, tested = own * (not is_held), own * (is_held or not settings.holdout_devices)
        return DeviceProfile(
            device=data.device,
            layout=data.layout,
            train_count=0,
            test_count=0,
            class_counts=(0,) * len(data.layout.classes),
            data_digest=SEALED_DATA,
            split_digest=self.token(data),
            units=data.units,
            held_out=data.held_out,
            train_wearers=trained,
            test_wearers=tested,
            simulated_nodes=self._home.simulated_nodes,
        )

    def exchange_keys(self, request: RecordDict) -> RecordDict:
        asked, masker = Ask.read(request), self._masker()
        answer = Answer(
            shares=masker.unmask(asked.unmask) if asked.unmask else {},
            boxes=masker.share(asked.share) if asked.share else {},
            advert=masker.advertise(asked.advertise) if asked.advertise else None,
        )
        return RecordDict({RECORD: answer.to_record()})

    def seal(self, method: Method, step: Step, phase: str, task: Task, request: RecordDict) -> RecordDict:
        """Take a step, check the upload as the server no longer can, and seal it."""
        settings, asked = self._settings, Ask.read(request).upload
        if asked is None or phase == INSPECT or bool(asked.rho) != bool(settings.dp_unit):
            raise BadPayloadError("it asks for more than the run's settings allow")
        check_step(step, settings)
        makers = noise_makers(asked.devices) if settings.secure_sum else 1
        arrays, upload = read_arrays(request, step.down(), is_shared=True), None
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
        reply = (
            self.exchange_keys(request) if settings.secure_sum else RecordDict({RECORD: Answer().to_record()})
        )
        reply["arrays"] = ArrayRecord({SEALED: FlowerArray(codec.pack(vector))})
        return reply
