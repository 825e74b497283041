"""A round's training, and the scoring of the model that it leaves."""

import time
from dataclasses import dataclass

import numpy as np
from flwr.app import ConfigRecord, MessageType, RecordDict
from flwr.serverapp.strategy import Strategy

from common import metrics
from common.arrays import Array, Arrays
from common.data.device_data import class_numbers
from common.errors import FedsenseError
from common.method import Method
from common.names import natural_key
from common.payloads import CALIBRATE, Upload, from_record, to_record
from common.randomness import generator
from common.specs import BadPayloadError, checked
from common.store.checkpoint import Checkpoint, RoundRecord
from strategies.base import ALL_SAMPLES, Stateful
from strategies.loop.courier import Courier, Delivery
from strategies.loop.events import explain
from strategies.loop.exchange import NodeList
from strategies.loop.noisy_link import over_noisy_link
from strategies.loop.roster import Roster
from strategies.loop.sampling import quorum, sample_devices, sample_size


@dataclass(frozen=True)
class Scored:
    """A released model, the devices' summed held-out counts, and the entry for the round's record."""

    released: Arrays
    held_out: Arrays
    record: RoundRecord


def class_counts(state: Checkpoint) -> dict[str, Array]:
    """Return each device's training samples by the federation's classes, in device order."""
    classes = state.federation.layout.classes
    counts = {}
    for device in sorted(state.profiles, key=natural_key):
        profile = state.profiles[device]
        row = np.zeros(len(classes) + 1, dtype=np.int64)  # the last collects unknown classes
        row[class_numbers(profile.layout.classes, classes)] = profile.class_counts
        counts[device] = row[:-1]
    return counts


class Rounds:
    """Advances a run's state with a method's strategy."""

    def __init__(self, method: Method, state: Checkpoint, roster: Roster, courier: Courier) -> None:
        self._method, self._state, self._roster, self._courier = method, state, roster, courier
        self._settings = state.settings
        self._strategy: Strategy = method.strategy()
        if isinstance(self._strategy, Stateful):
            self._strategy.state = state.strategy_state

    def train(self, server_round: int) -> RoundRecord:
        """Run one exchange, aggregate it into the state, and return the round's record."""
        state, method = self._state, self._method
        chosen, offline, needed = self._choose(server_round)
        config = ConfigRecord({ALL_SAMPLES: sum(self._trainers().values())})
        messages = self._strategy.configure_train(
            server_round, to_record(state.arrays), config, self._view(chosen)
        )

        def read(device: str, content: RecordDict) -> Upload:
            count = state.profiles[device].train_count
            return Upload.read(content, method.upload_spec(count), set(method.train_metrics), count)

        delivery = self._courier.deliver(
            MessageType.TRAIN, server_round, self._courier.by_device(messages), read
        )
        delivery.absent |= offline
        _require(delivery, needed, f"Round {server_round}")
        if self._settings.link_noise or self._settings.packet_loss:
            self._add_link_noise(delivery, server_round)
        arrays, measures = self._strategy.aggregate_train(server_round, list(delivery.replies.values()))
        if arrays is not None:
            state.arrays = self._as_declared(from_record(arrays), server_round)
        if isinstance(self._strategy, Stateful):
            state.strategy_state = self._strategy.state
        state.accepted_rounds |= dict.fromkeys(delivery.replies, server_round)
        return {
            "round": server_round,
            "devices": len(delivery.replies),
            **(measures or {}),
            **_costs(delivery),
        }

    def score(self, server_round: int, *, is_last: bool) -> Scored:
        """Release the current model, and have the devices score it on their held-out samples."""
        calibration = self._calibrate(server_round, is_last=is_last)
        released = self._method.release(self._state.arrays, [u.arrays for u in calibration.uploads.values()])
        evaluation = self._evaluate(server_round, released)
        # Calibration builds the model, so its traffic counts. Evaluation only measures.
        record = _costs(calibration) | {"absent": calibration.absent | evaluation.absent}
        uploads = [upload.arrays for upload in evaluation.uploads.values()]
        held_out = (
            {name: np.sum([u[name] for u in uploads], axis=0) for name in uploads[0]} if uploads else {}
        )
        if not held_out or not held_out["confusion"].any():
            return Scored(released, {}, record)
        mixes = np.stack(list(class_counts(self._state).values()))
        record |= metrics.scores(held_out["confusion"], mixes, supervised=self._method.supervised)
        record |= self._strategy.aggregate_evaluate(server_round, list(evaluation.replies.values())) or {}
        return Scored(released, held_out, record)

    def _trainers(self) -> dict[str, int]:
        """Return every known device that has samples to train on, connected or not, and how many."""
        profiles = self._state.profiles
        sizes = {
            device: int(counts.sum()) if self._method.supervised else profiles[device].train_count
            for device, counts in class_counts(self._state).items()
        }
        return {device: size for device, size in sizes.items() if size}

    def _add_link_noise(self, delivery: Delivery, server_round: int) -> None:
        for device, upload in delivery.uploads.items():
            rng = generator(self._settings.seed, "link", server_round, device)
            noisy = over_noisy_link(upload, self._method.upload_spec(upload.count), self._settings, rng)
            delivery.replies[device].content = noisy.to_content()

    def _choose(self, server_round: int) -> tuple[list[str], dict[str, str], int]:
        """Return the round's devices, the reasons of those that cannot be chosen, and the quorum."""
        deadline = time.monotonic() + self._settings.join_timeout
        while True:
            self._roster.refresh(self._courier.briefing)
            trainers = self._trainers()
            present = [device for device in trainers if device in self._roster.nodes]
            needed = quorum(len(trainers), self._settings)
            if len(present) >= needed or self._roster.is_simulated or time.monotonic() >= deadline:
                break
            time.sleep(1)
        offline = {device: "it is not connected" for device in trainers if device not in self._roster.nodes}
        offline |= {name: why for name, why in self._roster.refused.items() if name not in self._roster.nodes}
        size = sample_size(len(trainers), self._settings)
        return sample_devices(present, size, self._settings.seed, server_round), offline, needed

    def _view(self, devices: list[str]) -> NodeList:
        return NodeList(self._roster.nodes[device] for device in devices)

    def _as_declared(self, arrays: Arrays, server_round: int) -> Arrays:
        """Check the strategy's result. Some stock strategies return float64 for float32."""
        spec = self._method.download_spec()
        for name, array in arrays.items():
            if name in spec and array.dtype.kind == "f":
                arrays[name] = array.astype(spec[name].dtype, copy=False)
        try:
            return checked(arrays, spec)
        except BadPayloadError as error:
            raise FedsenseError(
                f"The model diverged in round {server_round}: {error}. Lower learning-rate."
            ) from None

    def _calibrate(self, server_round: int, *, is_last: bool) -> Delivery:
        method, profiles = self._method, self._state.profiles
        if not method.calibration_spec(1, is_last=is_last):
            return Delivery()

        def read(device: str, content: RecordDict) -> Upload:
            count = profiles[device].train_count
            return Upload.read(content, method.calibration_spec(count, is_last=is_last), set(), count)

        trainers = self._trainers()
        request = RecordDict({"arrays": to_record(self._state.arrays)})
        requests = {device: request for device in trainers if device in self._roster.nodes}
        delivery = self._courier.deliver(CALIBRATE, server_round, requests, read)
        _require(delivery, quorum(len(trainers), self._settings), f"Calibration after round {server_round}")
        return delivery

    def _evaluate(self, server_round: int, released: Arrays) -> Delivery:
        method, profiles = self._method, self._state.profiles
        holders = [device for device, profile in profiles.items() if profile.test_count]
        present = [device for device in holders if device in self._roster.nodes]
        offline = {device: "it is not connected" for device in holders if device not in self._roster.nodes}
        if not present or not method.layout.classes:
            return Delivery(absent=offline)

        def read(device: str, content: RecordDict) -> Upload:
            count = profiles[device].test_count
            return Upload.read(content, method.score_spec(count), {"loss"}, count)

        model = to_record({name: released[name] for name in method.evaluation_spec()})
        messages = self._strategy.configure_evaluate(server_round, model, ConfigRecord(), self._view(present))
        delivery = self._courier.deliver(
            MessageType.EVALUATE, server_round, self._courier.by_device(messages), read
        )
        delivery.absent |= offline
        _require(delivery, 1, f"The evaluation after round {server_round}")
        return delivery


def _costs(delivery: Delivery) -> RoundRecord:
    return {
        "absent": delivery.absent,
        "bytes_up": delivery.bytes_up,
        "bytes_down": delivery.bytes_down,
        "device_cpu_seconds": round(delivery.cpu_seconds, 4),
    }


def _require(delivery: Delivery, needed: int, what: str) -> None:
    if len(delivery.replies) < needed:
        raise FedsenseError(
            f"{what} has {len(delivery.replies)} sound replies and needs {needed}. "
            f"{explain(delivery.absent)}".strip()
        )
