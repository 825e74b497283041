"""Who takes which steps: the scaling, a round's training, and the scoring of the model that it leaves."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from common.arrays import Arrays
from common.device_data import class_numbers
from common.errors import FedsenseError, ResumableError
from common.agreement import Agreement
from common.method import Method
from common.names import listing, natural_key
from common.phases import FINISH, INSPECT, REPORT, SCALE, SCORE, TRAIN, title_of
from common.scoring import CONFUSION
from common.specs import BadPayloadError, as_declared, checked
from common.steps import State, Step, Total
from fedsense.aggregation.aggregator import Aggregator, Metrics, Sum, TooFewDevicesError
from fedsense.aggregation.plain import PlainAggregator
from fedsense.aggregation.private.neighbours import LEAST_UPLOADS
from fedsense.methods.diagnosis.reports import ACCURACY_STEPS
from fedsense.methods.diagnosis.steps import Inspection
from fedsense.methods.diagnosis.verdicts import named_suspects, suspects
from fedsense.methods.finished import finished_model
from fedsense.methods.sharing import shareable
from fedsense.model.timed_score import MODEL
from fedsense.registry import over_link
from fedsense.runtime.dispatch import Dispatcher
from fedsense.runtime.events import Listener, explain, note
from fedsense.runtime.folds import CrossValidation, Fold, folds_of, together
from fedsense.runtime.roster import OFFLINE, Roster
from fedsense.runtime.sampling import quorum, sample_devices, sample_size
from fedsense.runtime.schedule import scores_by_time, steps_of
from fedsense.runtime.scorecard import Scored, scorecard
from fedsense.runtime.wire import StepConfig
from fedsense.store.checkpoint import Checkpoint, RoundRecord, class_counts

IN_THE_CLEAR = (
    "To let the server see each one's numbers, set secure-sum=false, and on a real fleet "
    "require-secure-sum = false in each policy.toml."
)
NOTHING_TO_TRAIN = "No device has samples to train on. Hold out less, or lower min-count."


def outgoing(step: Step, state: State) -> Arrays:
    """Return what a step would send of a state, or raise `BadPayloadError`."""
    spec = step.down()
    return checked(as_declared(step.broadcast(state), spec), spec)


class Rounds:
    """Advances a run by its method's steps."""

    def __init__(
        self,
        method: Method,
        run: Checkpoint,
        roster: Roster,
        aggregator: Aggregator,
        dispatcher: Dispatcher,
        listener: Listener,
    ) -> None:
        self._method, self._run, self._roster, self._aggregator = method, run, roster, aggregator
        self._settings, self._listener, self._said = run.settings, listener, set[str]()
        self.dispatcher = dispatcher
        self.summed: list[str] = []  # who was in the first sum of the last finishing

    def scale(self) -> Agreement:
        """Return the federation with its scaling."""
        holders = self._holders(SCALE)
        if not holders:
            raise FedsenseError(NOTHING_TO_TRAIN)
        needed = len(holders) if self._roster.is_simulated else quorum(len(holders), self._settings)
        state, _ = self._take(SCALE, StepConfig(0), {}, holders, min(needed, len(holders)), Metrics())
        return replace(self._run.federation, mean=state["mean"], scale=state["scale"])

    def inspect(self) -> dict[str, str | None]:
        """Return a verdict for each device that answers: its likely fault, or None."""
        metrics = Metrics(uploads=(measured := dict[str, Arrays]()))
        state, heard = self._take(INSPECT, StepConfig(0), {}, self._holders(INSPECT), 0, metrics)
        if self._aggregator.sees_devices:
            found = suspects(Inspection(self._method), {device: measured[device] for device in heard})
        else:
            found = (
                named_suspects(self._reports(StepConfig(0), state, list(self._roster.nodes)))
                if "judged" in state
                else {}
            )
        return {device: found.get(device) for device in heard}

    def _reports(self, config: StepConfig, state: State, devices: Sequence[str]) -> dict[str, Arrays]:
        """Return what each device says of itself, beside the secure sums. Its policy may keep it quiet."""
        metrics = Metrics(uploads=(told := dict[str, Arrays]()))
        self._add_up(PlainAggregator({}), self._wanted(REPORT, config, state, devices, 0), config, metrics)
        return {device: told[device] for device in devices if device in told}

    def _for_own_accuracy(self, config: StepConfig, state: State) -> State | None:
        """Return the state from which devices report their own accuracy, if they are to."""
        method = self._method
        if not config.is_last or self._aggregator.sees_devices or self._aggregator.has_budget:
            return None
        names, outputs = method.output_names(state), method.scoring().up(1)[CONFUSION].shape[1]
        if MODEL in state:
            names, outputs = method.layout.classes, len(method.layout.classes) + 1
        if not any(names):
            return None
        class_of = class_numbers(
            (*(name or "" for name in names), *[""] * outputs)[:outputs], method.layout.classes
        )
        return state | {"class-of": class_of}

    def train(self, server_round: int) -> RoundRecord:
        """Take the round's steps with a sample of the devices, and return its record."""
        chosen, offline, needed = self._choose(server_round)
        metrics = Metrics(offline)
        state, heard = self._take(TRAIN, StepConfig(server_round), self._run.state, chosen, needed, metrics)
        try:
            for step in self._method.steps(server_round)[:1]:
                outgoing(step, state)
        except BadPayloadError as error:
            rates = [key for key in self._method.Options.own_keys() if key.endswith("learning-rate")]
            advice = f" Start again with a lower {' or '.join(rates)}." if rates else ""
            raise FedsenseError(f"The model diverged in round {server_round}: {error}.{advice}") from None
        self._run.state = state
        self._run.accepted_rounds |= dict.fromkeys(heard, server_round)
        return {"round": server_round, "devices": len(heard), **metrics.figures, **metrics.costs()}

    def evaluate(self, server_round: int) -> Scored:
        """Complete a copy of the state, and have the devices score it on their held-out samples."""
        method, nodes, trainers = self._method, self._roster.nodes, self._trainers()
        config = StepConfig(server_round, is_last=server_round == self._settings.num_rounds)
        present = (
            self._holders(FINISH) if method.finishes_without_labels else [d for d in nodes if d in trainers]
        )
        finishing, needed, folds = Metrics(), quorum(len(trainers), self._settings), None
        # A fold's new windows may be those of too few devices to be summed by themselves.
        can_split = self._aggregator.sees_devices or not self._run.has_windows_of_init_model
        if self._settings.cross_validate and can_split:
            labelled = [d for d in trainers if d in present and self._roster.has_labels(d)]
            dealt = folds_of(present, labelled, is_masked=not self._aggregator.sees_devices)
            folds = CrossValidation(dealt, self._run.state)
        state, _ = self._take(FINISH, config, self._run.state, present, needed, finishing, folds)

        known = sorted((d for d in self._run.profiles if self._counted(SCORE, d)), key=natural_key)
        scoring = Metrics(
            {d: OFFLINE for d in known if d not in nodes}, uploads=(tables := dict[str, Arrays]())
        )
        states = folds.states if folds else {Fold(tuple(nodes)): state}
        counts, own = self._scores(
            config, states if folds or not self._settings.cross_validate else {}, scoring
        )
        # Finishing builds the model, so its traffic counts. Scoring only measures.
        record = finishing.costs() | {"absent": finishing.absent | scoring.absent}
        tables = {device: tables[device] for device in known if device in tables}
        found = scorecard(method, self._run, state | counts, tables, is_last=config.is_last)
        found = (
            replace(found, record=record | found.record | scoring.figures) if found else Scored(state, record)
        )
        found.by_device.update({"device_accuracy": own} if own else {})
        found.by_device.update(folds.description(self._run.inherited.known_among(known)) if folds else {})
        return found

    def _scores(
        self, config: StepConfig, states: dict[Fold, State], metrics: Metrics
    ) -> tuple[Arrays, dict[str, float]]:
        """Return what each fold counts of its state's answers, and the accuracies that devices report."""
        counts, told, asked = Arrays(), dict[str, Arrays](), []
        for number, (fold, finished) in enumerate(states.items()):
            own, sent = (
                replace(config, part=fold.part, fold=number),
                self._with_model(finished, is_last=config.is_last),
            )
            present = [d for d in self._holders(SCORE) if d in fold.devices and self._method.layout.classes]
            asked.append((own, sent, present, fold.devices, reported := self._for_own_accuracy(own, sent)))
            if not self._settings.collect_for:
                continue
            for index, step in enumerate(
                steps_of(self._method, SCORE, own.server_round, is_last=own.is_last)
            ):
                if present and step.is_needed(sent):
                    wanted = self._wanted(SCORE, at := replace(own, index=index), sent, present, 1)
                    self.dispatcher.post(self._aggregator, wanted, at, metrics)
            if reported:
                wanted = self._wanted(REPORT, own, reported, fold.devices, 0)
                self.dispatcher.post(PlainAggregator({}), wanted, own, metrics)
        for own, sent, present, devices, reported in asked:
            for name, array in (
                self._take(SCORE, own, sent, present, 1, metrics)[0].items() if present else ()
            ):
                if array is not sent.get(name):
                    counts[name] = counts.get(name, 0) + array
            told |= self._reports(own, reported, devices) if reported else {}
        steps = {device: int(each["accuracy"][0]) for device, each in told.items()}
        return counts, {device: step / ACCURACY_STEPS for device, step in steps.items() if step >= 0}

    def _with_model(self, state: State, *, is_last: bool) -> State:
        """Add the model file to a finished state that is to be scored by time."""
        if (
            is_last
            and scores_by_time(self._method)
            and not self._run.has_windows_of_init_model  # which would be in the timeline
            and any((model := finished_model(self._method, state)).names)
        ):
            return state | {MODEL: np.frombuffer(shareable(model).pack(), np.int8)}
        return state

    def _wanted(
        self,
        phase: str,
        config: StepConfig,
        state: State,
        devices: Sequence[str],
        needed: int,
        steps: Sequence[Step] = (),
    ) -> Sum:
        """Return the sum of the step that `config` names, among the phase's `steps`."""
        server_round = config.server_round
        steps = steps or steps_of(self._method, phase, server_round, is_last=config.is_last)
        step = steps[config.index]
        step = over_link(step, self._settings, server_round) if phase == TRAIN else step
        counts = {device: self._counted(phase, device) for device in devices}
        return Sum(
            step, self._sent(step, state), phase, server_round, config.index, len(steps), counts, needed
        )

    def _take(
        self,
        phase: str,
        config: StepConfig,
        state: State,
        devices: list[str],
        needed: int,
        metrics: Metrics,
        folds: CrossValidation | None = None,
    ) -> tuple[State, list[str]]:
        """Take a phase's steps. Return the new state, and the devices that were heard in all of them."""
        steps = steps_of(self._method, phase, config.server_round, is_last=config.is_last)
        for index, step in enumerate(steps):
            if not step.is_needed(state):
                continue
            wanted = self._wanted(phase, asked := replace(config, index=index), state, devices, needed, steps)
            step = wanted.step
            try:
                if folds:
                    total, devices = self._add_up_by_fold(folds, wanted, asked, metrics)
                else:
                    total, devices = self._add_up(self._aggregator, wanted, asked, metrics)
            except TooFewDevicesError as error:
                self._aggregator.abandon()
                if not step.is_optional:
                    advice = f"{self._advice(len(devices))} {explain(metrics.absent)}"
                    raise FedsenseError(f"{error} {advice}".strip()) from None
                if phase == INSPECT:
                    break
                self._say(
                    f"Warning: {error} So the run goes on without {(step.title or 'the score').lower()}."
                )
                if phase == SCORE:
                    break
                continue
            if (phase, index) == (FINISH, 0):
                self.summed = devices
            if not total.count and phase == SCALE:
                raise FedsenseError(NOTHING_TO_TRAIN)
            if total.count or phase != TRAIN:
                state = step.update(state, total)
            metrics.figures |= total.measures
            for text in total.remarks:
                self._say(text)
        return state, devices

    def _add_up_by_fold(
        self, folds: CrossValidation, wanted: Sum, config: StepConfig, metrics: Metrics
    ) -> tuple[Total, list[str]]:
        """Return a step's sum over all folds.

        Once one fold's is known, the whole would give away the others'.
        """
        totals, heard = dict[Fold | None, Total](), set[str]()
        parts, is_posted = [], False
        for number, fold in enumerate(folds.folds if folds.splits(wanted.index) else (), 1):
            counts = {device: count for device, count in wanted.counts.items() if device in fold.devices}
            own, asked = (
                replace(wanted, counts=counts, needed=0),
                replace(config, part=fold.part, fold=number),
            )
            parts.append((fold, own, asked))
            if not wanted.step.is_optional:
                is_posted = self.dispatcher.post(self._aggregator, own, asked, metrics)
        for fold, own, asked in parts:
            try:
                totals[fold], senders = self._add_up(self._aggregator, own, asked, metrics)
                heard.update(senders)
            except TooFewDevicesError as error:
                self._aggregator.abandon()
                if not (totals or is_posted):
                    break
                if not wanted.step.is_optional:
                    raise ResumableError(
                        f"{error} Resume, or start again with cross-validate=false."
                    ) from None
                heard.update(own.counts)
                self._say(f"Warning: {error} So some devices are left out of {wanted.step.title.lower()}.")
        if totals:
            self._require_quorum(wanted, len(heard), metrics)
            folds.update(wanted.step, totals)
            return together(list(totals.values())), [device for device in wanted.counts if device in heard]
        total, senders = self._add_up(self._aggregator, wanted, config, metrics)
        if not folds.splits(wanted.index):
            folds.update(wanted.step, {None: total})
        elif not wanted.step.is_optional:
            folds.states.clear()
        return total, senders

    def _require_quorum(self, wanted: Sum, heard: int, metrics: Metrics) -> None:
        if heard < wanted.needed:
            title = title_of(wanted.step, wanted.phase, wanted.server_round)
            short = f"{title} has {heard} sound replies and needs {wanted.needed}."
            raise ResumableError(f"{short} {explain(metrics.absent)}".strip())

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            note(self._listener, text)

    def _add_up(
        self, aggregator: Aggregator, wanted: Sum, config: StepConfig, metrics: Metrics
    ) -> tuple[Total, list[str]]:
        """Return a step's sum, and who is in it."""
        title = title_of(wanted.step, wanted.phase, wanted.server_round)
        try:
            self.dispatcher.add_up(aggregator, wanted, config, metrics)
            total, senders = aggregator.close(sum(self._trainers().values()))
        except BadPayloadError as error:
            absent = explain(metrics.absent | aggregator.absent)
            raise ResumableError(f"{title} has no sound sum: {error}. {absent}".strip()) from None
        self._require_quorum(wanted, len(senders), metrics)
        if senders:
            what = wanted.step.sends or f"The arrays {listing(wanted.step.up(1))}"
            is_summed = not aggregator.sees_devices and self._settings.secure_sum
            self._run.sent[what] = "masked" if is_summed else "by itself"
        return total, senders

    def _sent(self, step: Step, state: State) -> Arrays:
        try:
            return outgoing(step, state)
        except BadPayloadError as error:
            raise FedsenseError(
                f"strategy={self._settings.strategy} sends what it has not declared: {error}."
            ) from None

    def _advice(self, asked: int) -> str:
        """Say how to get enough devices into a secure sum."""
        if asked >= LEAST_UPLOADS and self._run.has_windows_of_init_model:
            return "Only what init-model lacks is added. Wait for more data, or for all its devices."
        if asked >= LEAST_UPLOADS:
            return f"Label data on more devices, or hold out fewer. {IN_THE_CLEAR}"
        if len(self._roster.nodes) >= LEAST_UPLOADS:  # a round's sample is never smaller than min-clients
            return f"Set min-clients={LEAST_UPLOADS}, and resume."
        if len(self._roster.profiles) >= LEAST_UPLOADS:
            return "Bring the others online, and resume."
        return f"Run with more devices. {IN_THE_CLEAR}"

    def _counted(self, phase: str, device: str) -> int:
        """Return how many of a device's samples a phase uses."""
        profile = self._run.profiles[device]
        if phase == REPORT:
            return 1
        if phase == SCORE and self._settings.cross_validate:
            return self._aggregator.counted(profile.train_count * any(profile.class_counts))
        samples = profile.train_count * (phase != SCORE) + profile.test_count * (phase in (SCORE, INSPECT))
        return self._aggregator.counted(samples)

    def _holders(self, phase: str) -> list[str]:
        return [device for device in self._roster.nodes if self._counted(phase, device)]

    def _trainers(self) -> dict[str, int]:
        """Return every known device that has samples to train on, connected or not, and how many."""
        sizes = {
            device: int(counts.sum()) if self._method.supervised else self._run.profiles[device].train_count
            for device, counts in class_counts(self._run).items()
        }
        return {device: count for device, size in sizes.items() if (count := self._aggregator.counted(size))}

    def _choose(self, server_round: int) -> tuple[list[str], dict[str, str], int]:
        """Return the round's devices, the reasons of those that cannot be chosen, and the quorum."""
        deadline, has_said = time.monotonic() + self._settings.join_timeout, False
        while True:
            self._roster.refresh(self.dispatcher.run_config)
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
