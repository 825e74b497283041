"""The one place that chooses between plain and private sums, for the server and for a device."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from common.agreement import DeviceProfile
from common.arrays import Arrays
from common.errors import FedsenseError
from common.method import Method
from common.settings import Settings
from common.steps import Step
from fedsense.aggregation.aggregator import Aggregator
from fedsense.aggregation.plain import PlainAggregator, PlainSealer
from fedsense.aggregation.private.aggregator import MaskedAggregator, NoisyAggregator
from fedsense.aggregation.private.budget import Budget
from fedsense.aggregation.private.identity import Home
from fedsense.aggregation.private.policy import Policy
from fedsense.aggregation.private.rules import check_classes, check_settings, check_step
from fedsense.aggregation.private.sealer import MaskingSealer, PrivateSealer
from fedsense.aggregation.private.whole_fleet import FleetAggregator, FleetSealer
from fedsense.aggregation.sealer import Sealer
from fedsense.data.device import Device

NO_ROSTER = (
    "A real fleet uses secure sums, and this one has no signed roster yet. Run `fedsense fleet enrol "
    "FLEET_FOLDER` once, where ca.key is. To let the server see each device's numbers instead, set "
    "secure-sum=false."
)


def require_roster(settings: Settings, roster: bytes) -> None:
    """Refuse a real fleet's run that needs a signed roster, and has none."""
    if settings.secure_sum and not roster:
        raise FedsenseError(NO_ROSTER)


def require_summable(steps: Iterable[Step], settings: Settings) -> None:
    """Refuse steps that the run's aggregator could not add."""
    for step in steps if settings.is_private else ():
        check_step(step, settings)


def keeps_warnings(settings: Settings) -> bool:
    """Return whether even simulated devices tell the server nothing about their files."""
    return settings.is_private


def aggregator_for(
    settings: Settings,
    profiles: Mapping[str, DeviceProfile],
    state: Arrays,
    accounts: Path,
    *,
    is_classifier: bool,
) -> Aggregator:
    """Return a run's aggregator, going on from a checkpoint's `state`. `accounts` has what noise spends."""
    if not settings.is_private:
        return PlainAggregator(profiles)
    budget = Budget(settings, accounts, state, is_classifier=is_classifier) if settings.dp_epsilon else None
    return (MaskedAggregator if settings.secure_sum else NoisyAggregator)(profiles, state, settings, budget)


def policy_for(path: Path | None, settings: Settings, method: type[Method], *, is_real: bool) -> Policy:
    """Return a device's policy, if it admits a run. A device checks every rule itself."""
    policy = Policy.load(path) if path else Policy.parse({"require-secure-sum": False})
    policy.admit(settings)
    check_settings(settings, method)
    check_classes(settings, method, is_real=is_real)
    return policy


def sealer_for(
    device: Device,
    settings: Settings,
    run_id: str,
    policy: Policy,
    simulated_nodes: int | None,
    home: Callable[[], Home],
) -> Sealer:
    """Return a device's sealer. Only a private one needs a `home`."""
    if not settings.is_private:
        return PlainSealer(device, settings.min_count, simulated_nodes)
    return (MaskingSealer if settings.secure_sum else PrivateSealer)(device, settings, run_id, policy, home())


def table_aggregator(settings: Settings, profiles: Mapping[str, DeviceProfile]) -> Aggregator:
    return FleetAggregator(profiles, {}, settings, None) if settings.secure_sum else PlainAggregator(profiles)


def table_sealer(device: Device, settings: Settings, run_id: str, policy: Policy, home: Home) -> Sealer:
    if settings.dp_unit:
        raise FedsenseError("a table is exact, and has no noise.")
    if settings.secure_sum:
        return FleetSealer(device, settings, run_id, policy, home)
    return PlainSealer(device, 1, home.simulated_nodes)
