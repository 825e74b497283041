"""What comes before the first round, and a round's training."""

from dataclasses import replace

from common.agreement import Agreement
from common.errors import FedsenseError
from common.phases import NAMES, SCALE, TRAIN
from common.specs import BadPayloadError
from common.steps import State
from fedsense.aggregation.aggregator import Metrics
from fedsense.methods.class_names import classes_in
from fedsense.runtime.collector import OFFLINE
from fedsense.runtime.federation import Work
from fedsense.runtime.phases import Phases, flat, outgoing
from fedsense.runtime.sampling import sample_devices, sample_size
from fedsense.runtime.wire import StepConfig
from fedsense.store.checkpoint import RoundRecord


def _opening(phases: Phases, phase: str) -> Work[State]:
    groups, needed = phases.quorum_of(lambda: phases.holders(phase))
    holders = phases.holders(phase)
    needed = len(holders) if phases.federation.roster.is_simulated else min(needed, len(holders))
    metrics = Metrics(phases.federation.absent(holders, flat(groups)))
    state, _ = yield from phases.take(phase, StepConfig(0), {}, flat(groups), needed, metrics)
    return state


def gather_classes(phases: Phases, found: list[str]) -> Work[None]:
    """Put the names of everybody's classes in `found`."""
    found += classes_in((yield from _opening(phases, NAMES)))


def scaled(phases: Phases) -> Agreement:
    """Return the run's agreement with its scaling."""
    state = phases.federation.complete(_opening(phases, SCALE))
    return replace(phases.federation.run.federation, mean=state["mean"], scale=state["scale"])


def train(phases: Phases, server_round: int) -> RoundRecord:
    """Take a round's steps with a sample of the devices, and return its record."""
    method = phases.method
    federation = phases.federation
    roster = federation.roster
    run = federation.run
    groups, needed = phases.quorum_of(phases.trainers)
    trainers = phases.trainers()
    chosen = flat(
        sample_devices(groups, sample_size(len(trainers), run.settings), run.settings.seed, server_round)
    )
    ungrouped = [device for device in roster.addresses if not federation.aggregator.is_placed(device)]
    absent = federation.absent([*trainers, *ungrouped], flat(groups))
    absent |= dict.fromkeys(roster.never_heard(run.settings), OFFLINE)
    absent |= {name: why for name, why in roster.refused.items() if name not in roster.addresses}
    metrics = Metrics(absent)
    state, heard = federation.complete(
        phases.take(TRAIN, StepConfig(server_round), run.state, chosen, needed, metrics)
    )
    try:
        for step in method.steps(server_round)[:1]:
            outgoing(step, state)
    except BadPayloadError as error:
        rates = [key for key in method.Options.own_keys() if key.endswith("learning-rate")]
        advice = f" Start again with a lower {' or '.join(rates)}." if rates else ""
        raise FedsenseError(f"The model diverged in round {server_round}: {error}.{advice}") from None
    run.state = state
    run.accepted_rounds |= dict.fromkeys(heard, server_round)
    return {"round": server_round, "devices": len(heard), **metrics.figures, **metrics.costs()}
