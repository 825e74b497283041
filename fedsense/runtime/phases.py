"""Taking a phase's steps, each with the devices that have something for it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from common.arrays import Arrays
from common.errors import FedsenseError
from common.method import Method
from common.names import natural_key
from common.phases import INSPECT, NAMES, REPORT, SCORE, TRAIN
from common.specs import BadPayloadError, as_declared, checked
from common.steps import State, Step
from fedsense.aggregation.aggregator import Metrics, Sum
from fedsense.runtime.events import explain, note
from fedsense.runtime.federation import Asked, Federation, Work
from fedsense.runtime.folds import CrossValidation, Fold, together
from fedsense.runtime.sampling import quorum
from fedsense.runtime.schedule import steps_of
from fedsense.runtime.wire import StepConfig


def outgoing(step: Step, state: State) -> Arrays:
    """Return what a step would send of a state, or raise `BadPayloadError`."""
    spec = step.down()
    return checked(as_declared(step.broadcast(state), spec), spec)


def flat(groups: Sequence[Sequence[str]]) -> list[str]:
    return sorted((device for group in groups for device in group), key=natural_key)


class Phases:
    def __init__(self, method: Method, federation: Federation) -> None:
        self.method = method
        self.federation = federation
        self.first_heard: list[str] = []  # who was in the first sum of the last phase
        self._said: set[str] = set()

    def counted(self, phase: str, device: str) -> int:
        """Return how many of a device's samples a phase uses."""
        if phase == REPORT:
            return self.federation.run.profiles[device].participant_count
        own = self.federation.aggregator.holdings(device, self.method.layout.classes)
        if phase == SCORE:
            return own.training * bool(own.labelled) if self.method.settings.cross_validate else own.held_out
        return own.training + own.held_out * (phase in (NAMES, INSPECT))

    def holders(self, phase: str) -> list[str]:
        """Return every known device that has samples for a phase, connected or not."""
        return [d for d in sorted(self.federation.run.profiles, key=natural_key) if self.counted(phase, d)]

    def trainers(self) -> dict[str, int]:
        """Return every known device that has samples to train on, and how many."""
        sizes = {}
        for device in sorted(self.federation.run.profiles, key=natural_key):
            own = self.federation.aggregator.holdings(device, self.method.layout.classes)
            sizes[device] = own.labelled if self.method.supervised else own.training
        return {device: size for device, size in sizes.items() if size}

    def quorum_of(self, candidates: Callable[[], Collection[str]]) -> tuple[list[tuple[str, ...]], int]:
        """Wait until enough of some devices are there. Return those that are, and how many must be heard."""
        federation = self.federation

        def needed() -> int:
            return quorum(len(candidates()), self.method.settings)

        federation.await_devices(lambda: len(flat(federation.present(list(candidates())))) >= needed())
        if not candidates():
            everybody = list(federation.run.profiles)
            raise FedsenseError(
                f"{federation.aggregator.advice()} {explain(federation.absent(everybody, []))}".strip()
            )
        return federation.present(list(candidates()), needed()), needed()

    def ask(
        self,
        phase: str,
        config: StepConfig,
        steps: Sequence[Step],
        sent: Arrays,
        devices: Sequence[str],
        needed: int,
        metrics: Metrics,
        fold: Fold | None = None,
    ) -> Asked:
        """Ask for the sum of the step that `config` names, among the phase's `steps`."""
        units = fold.numbers if fold else None
        counts = {
            device: self.counted(phase, device) for device in devices if units is None or device in units
        }
        wanted = Sum(
            steps[config.index],
            sent,
            phase,
            config.server_round,
            config.index,
            len(steps),
            counts,
            min(needed, len(counts)) if fold else needed,
        )
        return self.federation.ask(
            wanted, replace(config, part=fold.part) if fold else config, metrics, units
        )

    def sent(self, step: Step, state: State) -> Arrays:
        try:
            return outgoing(step, state)
        except BadPayloadError as error:
            raise FedsenseError(
                f"strategy={self.method.settings.strategy} sends what it has not declared: {error}."
            ) from None

    def take(
        self,
        phase: str,
        config: StepConfig,
        state: State,
        devices: list[str],
        needed: int,
        metrics: Metrics,
        folds: CrossValidation | None = None,
    ) -> Work[tuple[State, list[str]]]:
        """Take a phase's steps. Return the new state, and the devices that were heard in all of them."""
        steps = steps_of(self.method, phase, config.server_round, is_last=config.is_last)
        all_count = sum(self.trainers().values())
        for index, step in enumerate(steps):
            if not step.is_needed(state):
                continue
            sent = self.sent(step, state)
            own = replace(config, index=index)
            parts = folds.folds if folds and folds.splits(index) else []
            asked = [
                self.ask(
                    phase, replace(own, fold=number), steps, sent, devices, fold.quorum(needed), metrics, fold
                )
                for number, fold in enumerate(parts, 1)
            ] or [self.ask(phase, own, steps, sent, devices, needed, metrics)]
            yield asked
            totals, heard = self.federation.totals(asked, needed, all_count)
            devices = flat([heard])
            self.first_heard = self.first_heard if index else devices
            total = together(totals)
            if folds:
                folds.update(step, dict(zip(parts, totals, strict=True)) if parts else {None: total})
            if total.count or not (step.is_optional or phase == TRAIN):
                state = step.update(state, total)
            elif phase == INSPECT:
                break
            metrics.figures |= total.measures
            for text in set(total.remarks) - self._said:
                self._said.add(text)
                note(self.federation.listener, text)
        return state, devices
