"""Who takes which steps: the scaling, a round's training, and the scoring of the model that it leaves."""

import time
from dataclasses import dataclass, field, replace

import numpy as np

from common.arrays import Array, Arrays
from common.data.device_data import class_numbers
from common.errors import FedsenseError, ResumableError
from common.federation import Federation
from common.method import Method
from common.names import natural_key
from common.scoring import CONFUSION
from common.specs import BadPayloadError
from common.steps import State
from common.store.checkpoint import Checkpoint, RoundRecord
from fedsense.diagnosis.steps import Plan
from fedsense.diagnosis.verdicts import suspects
from fedsense.runtime import metrics
from fedsense.runtime.courier import Books, Courier, outgoing
from fedsense.runtime.events import explain
from fedsense.runtime.phases import FINISH, INSPECT, SCALE, SCORE, TRAIN, steps_of
from fedsense.runtime.roster import MIN_ROLL_CALL_SECONDS, Roster
from fedsense.runtime.sampling import quorum, sample_devices, sample_size
from fedsense.runtime.scorecard import device_scores, too_little
from fedsense.runtime.wire import Envelope
from strategies.aggregation.noisy_link import NoisyLink

OFFLINE = "it is not connected"
TITLES = {
    SCALE: "The scaling",
    TRAIN: "Round {}",
    FINISH: "Calibration after round {}",
    SCORE: "The evaluation after round {}",
}


@dataclass(frozen=True)
class Scored:
    """A finished state, with the held-out counts if there are any, the entry for the round's record, and the
    figures by device that only the summary gets."""

    state: State
    record: RoundRecord
    by_device: dict[str, object] = field(default_factory=dict)


def class_counts(run: Checkpoint) -> dict[str, Array]:
    """Return each device's training samples by the federation's classes, in device order."""
    classes = run.federation.layout.classes
    counts = {}
    for device in sorted(run.profiles, key=natural_key):
        profile = run.profiles[device]
        row = np.zeros(len(classes) + 1, dtype=np.int64)  # the last collects unknown classes
        row[class_numbers(profile.layout.classes, classes)] = profile.class_counts
        counts[device] = row[:-1]
    return counts


class Rounds:
    """Advances a run by its method's steps."""

    def __init__(self, method: Method, run: Checkpoint, roster: Roster, courier: Courier) -> None:
        self._method, self._run, self._roster, self._courier = method, run, roster, courier
        self._settings = run.settings

    def scale(self) -> Federation:
        """Return the federation with its scaling."""
        holders = [device for device in self._roster.nodes if self._run.profiles[device].train_count]
        if not holders:
            raise FedsenseError("No device has samples to train on. Hold out less, or lower min-count.")
        needed = (
            len(holders)
            if self._roster.is_simulated
            else min(quorum(len(holders), self._settings), len(holders))
        )
        state, _ = self._take(SCALE, Envelope(0), {}, holders, needed, Books())
        return replace(self._run.federation, mean=state["mean"], scale=state["scale"])

    def inspect(self) -> dict[str, str | None]:
        """Return a verdict for each device that answers: its likely fault, or None."""
        holders = [device for device in self._roster.nodes if self._counted(INSPECT, device)]
        books = Books(uploads=(measured := dict[str, Arrays]()))
        _, heard = self._take(INSPECT, Envelope(0), {}, holders, 0, books)
        found = suspects(Plan(self._method), {device: measured[device] for device in heard})
        return {device: found.get(device) for device in heard}

    def train(self, server_round: int) -> RoundRecord:
        """Take the round's steps with a sample of the devices, and return its record."""
        chosen, offline, needed = self._choose(server_round)
        books = Books(offline)
        state, heard = self._take(TRAIN, Envelope(server_round), self._run.state, chosen, needed, books)
        try:
            for step in self._method.steps(server_round)[:1]:
                outgoing(step, state)
        except BadPayloadError as error:
            raise FedsenseError(
                f"The model diverged in round {server_round}: {error}. Lower learning-rate."
            ) from None
        self._run.state = state
        self._run.accepted_rounds |= dict.fromkeys(heard, server_round)
        return {"round": server_round, "devices": len(heard), **books.figures, **books.costs()}

    def score(self, server_round: int, *, is_last: bool) -> Scored:
        """Finish a copy of the state, and have the devices score it on their held-out samples."""
        envelope, nodes, trainers = (
            Envelope(server_round, is_last=is_last),
            self._roster.nodes,
            self._trainers(),
        )
        needed, finishing = quorum(len(trainers), self._settings), Books()
        takes_all = self._method.finishes_without_labels
        present = [d for d in nodes if d in trainers or (takes_all and self._counted(FINISH, d))]
        finished, _ = self._take(FINISH, envelope, self._run.state, present, needed, finishing)

        holders = sorted(
            (device for device, p in self._run.profiles.items() if p.test_count), key=natural_key
        )
        scored, tables = finished, dict[str, Arrays]()
        scoring = Books({device: OFFLINE for device in holders if device not in nodes}, uploads=tables)
        if self._method.layout.classes and (present := [device for device in holders if device in nodes]):
            scored, _ = self._take(SCORE, envelope, finished, present, 1, scoring)
        # Finishing builds the model, so its traffic counts. Scoring only measures.
        record = finishing.costs() | {"absent": finishing.absent | scoring.absent}
        if CONFUSION not in scored or not scored[CONFUSION].any():
            return Scored(finished, record)
        method, mixes = self._method, class_counts(self._run)
        tables = {device: tables[device] for device in holders if device in tables}
        record |= metrics.scores(
            scored[CONFUSION], np.stack(list(mixes.values())), supervised=method.supervised
        )
        if cause := too_little(method, self._run, scored, tables):
            record["too_little"] = cause
        return Scored(
            scored, record | scoring.figures, device_scores(method, scored, tables, mixes) if is_last else {}
        )

    def _counted(self, phase: str, device: str) -> int:
        """Return how many of a device's samples a phase uses."""
        profile = self._run.profiles[device]
        return profile.train_count * (phase != SCORE) + profile.test_count * (phase in (SCORE, INSPECT))

    def _take(
        self, phase: str, envelope: Envelope, state: State, devices: list[str], needed: int, books: Books
    ) -> tuple[State, list[str]]:
        """Take a phase's steps. Return the new state, and the devices that were heard in all of them."""
        settings, server_round = self._settings, envelope.server_round
        timeout = max(settings.round_timeout, MIN_ROLL_CALL_SECONDS if phase == SCALE else 0)
        for index, step in enumerate(steps_of(self._method, phase, server_round, is_last=envelope.is_last)):
            if not step.is_needed(state):
                continue
            if phase == TRAIN and (settings.link_noise or settings.packet_loss):
                step = NoisyLink(step, settings, server_round)
            counts = {device: self._counted(phase, device) for device in devices}
            total, devices = self._courier.take(
                step, state, phase, replace(envelope, index=index), counts, timeout, books
            )
            if len(devices) < needed:
                raise ResumableError(
                    f"{TITLES[phase].format(server_round)} has {len(devices)} sound replies and needs "
                    f"{needed}. "
                    f"{explain(books.absent)}".strip()
                )
            state = step.update(state, replace(total, all_count=sum(self._trainers().values())))
            books.figures |= total.measures
        return state, devices

    def _trainers(self) -> dict[str, int]:
        """Return every known device that has samples to train on, connected or not, and how many."""
        profiles = self._run.profiles
        sizes = {
            device: int(counts.sum()) if self._method.supervised else profiles[device].train_count
            for device, counts in class_counts(self._run).items()
        }
        return {device: size for device, size in sizes.items() if size}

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
        offline = {device: OFFLINE for device in trainers if device not in self._roster.nodes}
        offline |= {name: why for name, why in self._roster.refused.items() if name not in self._roster.nodes}
        size = sample_size(len(trainers), self._settings)
        return sample_devices(present, size, self._settings.seed, server_round), offline, needed
