"""A device in a private run: all that it sends goes through here."""

import hmac
import logging
import time
from dataclasses import replace
from typing import cast

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, RecordDict

from common.arrays import Array, Arrays, digest
from common.device_data import DeviceData
from common.errors import FedsenseError
from common.agreement import SEALED_DATA, DeviceProfile
from common.method import Method
from common.names import fold
from common.phases import FINISH, INSPECT, REPORT, SCALE, SCORE, TRAIN
from common.settings import Settings
from common.specs import BadPayloadError, as_declared, checked
from common.steps import Step, Task, Upload
from fedsense.aggregation.payloads import read_arrays
from fedsense.aggregation.plain import PlainSealer
from fedsense.aggregation.private import one_exchange
from fedsense.aggregation.private.identity import Home, Identity, device_secret, simulated_identity
from fedsense.aggregation.private.masking import Masker
from fedsense.aggregation.private.membership import keep_roster
from fedsense.aggregation.private.messages import RECORD, SEALED, Answer, Ask, derived
from fedsense.aggregation.private.neighbours import noise_makers
from fedsense.aggregation.private.outbox import reply_once
from fedsense.aggregation.private.policy import Ledger, Policy
from fedsense.aggregation.private.rules import check_step
from fedsense.aggregation.private.sealed import Codec, Terms, Vector
from fedsense.aggregation.sealer import Sealer

logger = logging.getLogger("fedsense")


def has_a_part(method: Method, phase: str, data: DeviceData) -> bool:
    """The server does not know who holds what, so it asks everybody. A device with nothing adds zeros."""
    if phase == INSPECT:
        return bool(len(data.train) or len(data.test))
    needs_labels = method.supervised and (
        phase == TRAIN or (phase == FINISH and not method.finishes_without_labels)
    )
    return bool(
        (data.train.y >= 0).any() if needs_labels else len(data.test if phase == SCORE else data.train)
    )


def _step_digest(phase: str, request: RecordDict, arrays: Arrays) -> str:
    """Identify the run and its settings, the step, and the model that was sent."""
    records = request.config_records
    run = np.frombuffer(cast(bytes, records["run-config"]["packed"]), np.uint8)
    step = [records["step-config"][key] for key in ("round", "index", "is-last", "part")]
    return digest(run, phase, step, *(np.asarray(array, np.float64) for array in arrays.values()))


def _checked_upload(step: Step, arrays: Arrays, task: Task) -> Upload:
    upload = step.local(arrays, task)
    try:
        spec = step.up(upload.count)
        upload = replace(upload, arrays=checked(as_declared(upload.arrays, spec), spec))
        if not all(abs(value) < 1e30 for value in upload.diagnostics.values()):
            raise BadPayloadError("its figures are not finite")
    except BadPayloadError as error:
        logger.error("An upload was kept back: %s", error)
        raise FedsenseError("its upload failed its own check. Its log has the cause.") from None
    return step.receive(upload, arrays, task.data.device)


def _with_vector(reply: RecordDict, packed: Array) -> RecordDict:
    reply["arrays"] = ArrayRecord({SEALED: FlowerArray(packed)})
    return reply


class PrivateSealer(Sealer):
    """Holds a run to its settings, and to the device's policy."""

    tells_cpu_time = False  # which shows how much data it has

    def __init__(self, settings: Settings, run_id: str, policy: Policy, home: Home) -> None:
        self._settings, self._run_id, self._policy, self._home = settings, run_id, policy, home
        unit = settings.dp_unit
        self._ledger = Ledger(home.folder, policy, unit) if unit and not home.simulated_nodes else None

    def _identity(self) -> Identity:
        home = self._home
        return (
            simulated_identity(self._run_id, home.device) if home.simulated_nodes else Identity.enrolled(home)
        )

    def _masker(self) -> Masker:
        return Masker(self._identity(), self._home.folder, self._policy.least_peers)

    def _windows_in_a_unit(self, data: DeviceData) -> int:
        layout = data.layout
        return self._policy.windows_in_a_unit(layout.sample_rate and layout.shape[-1] / layout.sample_rate)

    def enrol(self, roster: bytes) -> None:
        if roster and self._settings.secure_sum:
            keep_roster(roster, self._home.folder, self._home.authority)

    def token(self, data: DeviceData) -> str:
        """Return a stand-in for the data's digest. It shows a change, and no guess can be tested on it."""
        key = derived(device_secret(self._home.folder), "token")
        return hmac.new(key, f"{self._run_id} {data.split_digest}".encode(), "sha256").hexdigest()[:32]

    def profile(self, data: DeviceData) -> DeviceProfile:
        """Answer the roll call with only what must be agreed."""
        if self._settings.secure_sum:
            self._masker()
        if self._ledger:
            self._ledger.admit(self._run_id, self._settings, self._windows_in_a_unit(data))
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

    def exchange_keys(self, request: RecordDict, context: str = "") -> RecordDict:
        asked, masker = Ask.read(request), self._masker()
        advert, chosen = masker.advertise(asked.advertise) if asked.advertise else (None, [])
        answer = Answer(
            confirmation=masker.confirm(asked.confirm) if asked.confirm else None,
            shares=masker.unmask(asked.unmask) if asked.unmask else {},
            boxes=masker.share(asked.share) if asked.share else {},
            advert=advert,
            neighbours=chosen,
            context=context,
        )
        return RecordDict({RECORD: answer.to_record()})

    def seal(self, method: Method, step: Step, phase: str, task: Task, request: RecordDict) -> RecordDict:
        """Take a step, check the upload as the server no longer can, and seal it."""
        if phase == REPORT:
            return self._report(method, step, task, request)
        settings, asked, started = self._settings, Ask.read(request).upload, time.thread_time()
        if (
            asked is None
            or (phase == INSPECT and settings.dp_unit)
            or bool(asked.rho) != bool(settings.dp_unit)
        ):
            raise BadPayloadError("it asks for more than the run's settings allow")
        check_step(step, settings)
        makers = noise_makers(asked.devices) if settings.secure_sum else 1
        arrays = read_arrays(request, step.down(), is_shared=True)
        terms = Terms(asked.devices, asked.samples, settings.dp_unit, asked.rho, makers, asked.largest)
        codec = Codec(step, terms, arrays)

        def unmasked() -> tuple[Vector, bool]:
            upload = _checked_upload(step, arrays, task) if has_a_part(method, phase, task.data) else None
            return codec.seal(upload, time.thread_time() - started), self._adds(step, upload)

        def in_one_exchange() -> RecordDict:
            (vector, adds), least = unmasked(), self._policy.least_peers + 1
            lock = one_exchange.mask(vector, self._identity(), asked.members, context, least, adds)
            return _with_vector(RecordDict({RECORD: Answer(lock=lock).to_record()}), codec.pack(vector))

        if settings.collect_for:
            # The scaling is summed before devices have agreed on a form, and must not mix two.
            form = task.federation.layout.model_dump(exclude={"classes"}), phase == SCALE and task.data.units
            context = digest(_step_digest(phase, request, arrays), asked.model_dump(), form)
            return reply_once(self._home.folder, context, in_one_exchange)
        (vector, adds), context = unmasked(), ""
        if settings.secure_sum:
            context = self._masker().mask(asked, vector, _step_digest(phase, request, arrays), adds=adds)
        if self._ledger:
            self._ledger.charge(
                self._run_id, self.token(task.data), phase, asked.rho, self._windows_in_a_unit(task.data)
            )
        reply = (
            self.exchange_keys(request, context)
            if settings.secure_sum
            else RecordDict({RECORD: Answer().to_record()})
        )
        return _with_vector(reply, codec.pack(vector))

    def _adds(self, step: Step, upload: Upload | None) -> bool:
        """Under noise, whether it has samples is itself a secret.

        Each device then adds its share of the noise.
        """
        return bool(self._settings.dp_unit or (upload and step.is_a_contribution(upload)))

    def _report(self, method: Method, step: Step, task: Task, request: RecordDict) -> RecordDict:
        """Send the few bits that are not masked: a verdict on itself, or its rounded accuracy."""
        if self._settings.dp_unit or not self._policy.report_diagnosis:
            raise FedsenseError("it keeps its diagnosis to itself.")
        return PlainSealer(1, None).seal(method, step, REPORT, task, request)
