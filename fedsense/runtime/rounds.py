"""Who takes which steps: the scaling, a round's training, and the scoring of the model that it leaves."""

import time
from collections.abc import Callable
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
from common.steps import State, Step
from common.store.checkpoint import Checkpoint, RoundRecord
from fedsense.diagnosis.steps import Plan
from fedsense.diagnosis.verdicts import suspects
from fedsense.runtime import metrics
from fedsense.runtime.courier import Books, Courier, Errand, outgoing
from fedsense.runtime.events import explain
from fedsense.runtime.phases import FINISH, INSPECT, SCALE, SCORE, TRAIN, steps_of, title_of
from fedsense.runtime.roster import MIN_ROLL_CALL_SECONDS, OFFLINE, Roster
from fedsense.runtime.sampling import quorum, sample_devices, sample_size
from fedsense.runtime.scorecard import device_scores, too_little
from fedsense.runtime.wire import Envelope
from strategies.aggregation.noisy_link import NoisyLink

NOTHING_TO_TRAIN = "No device has samples to train on. Hold out less, or lower min-count."


@dataclass(frozen=True)
class Scored:
    """A finished state, with the held-out counts if there are any, the entry for the round's record, and the
    figures by device that only the summary gets."""

    state: State
    record: RoundRecord
    by_device: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Finished:
    """A copy of a round's state that has been completed for scoring, and what that cost."""

    state: State
    envelope: Envelope
    books: Books


@dataclass(frozen=True)
class Rider:
    """An evaluation that shares the next round's first exchange. `report` gets it as soon as that ends."""

    finished: Finished
    report: Callable[[Scored], None]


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
        holders = [device for device in self._roster.nodes if self._counted(SCALE, device)]
        if not holders:
            raise FedsenseError(NOTHING_TO_TRAIN)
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

    def train(self, server_round: int, rider: Rider | None = None) -> RoundRecord:
        """Take the round's steps with a sample of the devices, and return its record."""
        chosen, offline, needed = self._choose(server_round)
        books = Books(offline)
        state, heard = self._take(
            TRAIN, Envelope(server_round), self._run.state, chosen, needed, books, rider
        )
        try:
            for step in self._method.steps(server_round)[:1]:
                outgoing(step, state)
        except BadPayloadError as error:
            rates = [key for key in self._method.Options.own_keys() if key.endswith("learning-rate")]
            advice = f" Start again with a lower {' or '.join(rates)}." if rates else ""
            raise FedsenseError(f"The model diverged in round {server_round}: {error}.{advice}") from None
        self._run.state = state
        self._run.accepted_rounds |= dict.fromkeys(heard, server_round)
        return {"round": server_round, "devices": len(heard), **books.figures, **books.costs()}

    def finish(self, server_round: int, *, is_last: bool) -> Finished:
        """Take the steps that complete a copy of the state."""
        envelope, trainers, books = Envelope(server_round, is_last=is_last), self._trainers(), Books()
        takes_all = self._method.finishes_without_labels
        present = [d for d in self._roster.nodes if d in trainers or (takes_all and self._counted(FINISH, d))]
        needed = quorum(len(trainers), self._settings)
        return Finished(
            self._take(FINISH, envelope, self._run.state, present, needed, books)[0], envelope, books
        )

    def score(self, finished: Finished, beside: Errand | None = None) -> Scored:
        """Have the devices score a state on their held-out samples, in one exchange with any other errand."""
        nodes, state, finishing = self._roster.nodes, finished.state, finished.books
        holders = sorted(
            (device for device in self._run.profiles if self._counted(SCORE, device)), key=natural_key
        )
        scored, tables = state, dict[str, Arrays]()
        scoring = Books({device: OFFLINE for device in holders if device not in nodes}, uploads=tables)
        step, errands = self._method.scoring(), [beside] if beside else []
        if self._method.layout.classes and (present := [device for device in holders if device in nodes]):
            errand = self._errand(step, state, SCORE, finished.envelope, present, 1, scoring)
            self._courier.run([errand, *errands], self._settings.round_timeout)
            scored, _ = self._updated(state, errand)
        elif errands:
            self._courier.run(errands, self._settings.round_timeout)
        # Finishing builds the model, so its traffic counts. Scoring only measures.
        record = finishing.costs() | {"absent": finishing.absent | scoring.absent}
        if CONFUSION not in scored or not scored[CONFUSION].any():
            return Scored(state, record)
        method, mixes = self._method, class_counts(self._run)
        tables = {device: tables[device] for device in holders if device in tables}
        record |= metrics.scores(
            scored[CONFUSION], np.stack(list(mixes.values())), supervised=method.supervised
        )
        if cause := too_little(method, self._run, scored, tables):
            record["too_little"] = cause
        by_device = device_scores(method, scored, tables, mixes) if finished.envelope.is_last else {}
        return Scored(scored, record | scoring.figures, by_device)

    def _counted(self, phase: str, device: str) -> int:
        """Return how many of a device's samples a phase uses. A private run cannot know, and asks all."""
        if self._settings.is_private:
            return 1
        profile = self._run.profiles[device]
        return profile.train_count * (phase != SCORE) + profile.test_count * (phase in (SCORE, INSPECT))

    def _take(
        self,
        phase: str,
        envelope: Envelope,
        state: State,
        devices: list[str],
        needed: int,
        books: Books,
        rider: Rider | None = None,
    ) -> tuple[State, list[str]]:
        """Take a phase's steps. Return the new state, and the devices that were heard in all of them."""
        settings, server_round = self._settings, envelope.server_round
        timeout = max(settings.round_timeout, MIN_ROLL_CALL_SECONDS if phase == SCALE else 0)
        for index, step in enumerate(steps_of(self._method, phase, server_round, is_last=envelope.is_last)):
            if not step.is_needed(state):
                continue
            if phase == TRAIN and (settings.link_noise or settings.packet_loss):
                step = NoisyLink(step, settings, server_round)
            errand = self._errand(step, state, phase, replace(envelope, index=index), devices, needed, books)
            if rider:
                rider.report(self.score(rider.finished, errand))
                rider = None
            else:
                self._courier.run([errand], timeout)
            state, devices = self._updated(state, errand)
        if rider:
            rider.report(self.score(rider.finished))
        return state, devices

    def _errand(
        self,
        step: Step,
        state: State,
        phase: str,
        envelope: Envelope,
        devices: list[str],
        needed: int,
        books: Books,
    ) -> Errand:
        counts = {device: self._counted(phase, device) for device in devices}
        try:
            return Errand(step, state, phase, envelope, counts, books, needed)
        except BadPayloadError as error:
            raise FedsenseError(
                f"strategy={self._settings.strategy} sends what it has not declared: {error}."
            ) from None

    def _updated(self, state: State, errand: Errand) -> tuple[State, list[str]]:
        (total, devices), books, everyone = errand.outcome(), errand.books, sum(self._trainers().values())
        if len(devices) < errand.needed:
            raise ResumableError(
                f"{title_of(errand.step, errand.phase, total.server_round)} has {len(devices)} sound "
                "replies and needs "
                f"{errand.needed}. {explain(books.absent)}".strip()
            )
        if self._settings.is_private:  # those that were not heard are taken to be like those that were
            everyone = total.count * everyone // len(devices)
            if not total.count and errand.phase == SCALE:
                raise FedsenseError(NOTHING_TO_TRAIN)
            if not total.count and errand.phase == TRAIN:
                return state, devices
        state = errand.step.update(state, replace(total, all_count=everyone))
        books.figures |= total.measures
        for text in total.remarks:
            self._courier.say(text)
        return state, devices

    def _trainers(self) -> dict[str, int]:
        """Return every known device that has samples to train on, connected or not, and how many."""
        profiles = self._run.profiles
        if self._settings.is_private:
            return dict.fromkeys(sorted(profiles, key=natural_key), 1)
        sizes = {
            device: int(counts.sum()) if self._method.supervised else profiles[device].train_count
            for device, counts in class_counts(self._run).items()
        }
        return {device: size for device, size in sizes.items() if size}

    def _choose(self, server_round: int) -> tuple[list[str], dict[str, str], int]:
        """Return the round's devices, the reasons of those that cannot be chosen, and the quorum."""
        deadline, has_said = time.monotonic() + self._settings.join_timeout, False
        while True:
            self._roster.refresh(self._courier.briefing)
            trainers = self._trainers()
            present = [device for device in trainers if device in self._roster.nodes]
            needed = quorum(len(trainers), self._settings)
            if len(present) >= needed or self._roster.is_simulated or time.monotonic() >= deadline:
                break
            if not has_said:
                self._roster.say_who_is_awaited(self._settings)
            has_said = True
            time.sleep(1)
        offline = {device: OFFLINE for device in trainers if device not in self._roster.nodes}
        offline |= dict.fromkeys(self._roster.never_heard(self._settings), OFFLINE)
        offline |= {name: why for name, why in self._roster.refused.items() if name not in self._roster.nodes}
        size = sample_size(len(trainers), self._settings)
        return sample_devices(present, size, self._settings.seed, server_round), offline, needed
