"""Looking for suspects. Each participant's data is held against the totals, and only a verdict leaves."""

from common.arrays import Arrays
from common.phases import INSPECT, REPORT
from fedsense.aggregation.aggregator import Metrics
from fedsense.methods.diagnosis.verdicts import named_suspects
from fedsense.runtime.events import Listener, explain, note
from fedsense.runtime.federation import Work
from fedsense.runtime.phases import Phases, flat
from fedsense.runtime.wire import StepConfig


def inspect(phases: Phases, listener: Listener) -> Work[None]:
    """Note a verdict for each device, unless all that are here have one."""
    federation = phases.federation
    run = federation.run
    holders = flat(federation.present(phases.holders(INSPECT)))
    is_possible = run.federation.layout.kind == "windows" and not federation.aggregator.has_budget
    if not (is_possible and set(holders) - run.verdicts.keys()):
        return
    state, heard = yield from phases.take(INSPECT, StepConfig(0), {}, holders, 0, Metrics())
    verdicts: dict[str, Arrays] = {}
    # Each takes its own part off the totals, so it must be in them, or have no window at all.
    idle = set(federation.roster.addresses).difference(phases.holders(INSPECT))
    judged = flat([heard, [device for device in idle if not federation.aggregator.why_left_out(device)]])
    if "judged" in state:
        yield from phases.take(REPORT, StepConfig(0), state, judged, 0, Metrics(uploads=verdicts))
    sizes = {device: profile.participant_count for device, profile in run.profiles.items() if profile.is_site}
    found = named_suspects({device: verdicts[device] for device in judged if device in verdicts}, sizes)
    news = {device: cause for device, cause in found.items() if not run.verdicts.get(device)}
    run.verdicts |= dict.fromkeys(heard) | found
    if news:  # the summary has them under their own key
        note(listener, f"Warning: suspect device {explain(news)} To leave one out, set exclude-devices.")
