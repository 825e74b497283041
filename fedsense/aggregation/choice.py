"""The one place that chooses between plain and private sums, for the server and for a device."""

from collections.abc import Callable, Iterable
from pathlib import Path

from flwr.app import ArrayRecord, RecordDict

from common.arrays import Arrays
from common.method import Method
from common.settings import Settings
from common.steps import Step
from fedsense.aggregation.aggregator import Aggregator
from fedsense.aggregation.plain import PlainAggregator, PlainSealer
from fedsense.aggregation.private.aggregator import PrivateAggregator
from fedsense.aggregation.private.budget import Budget
from fedsense.aggregation.private.collecting import OneExchangeAggregator
from fedsense.aggregation.private.identity import Home
from fedsense.aggregation.private.policy import Policy
from fedsense.aggregation.private.rules import check_step
from fedsense.aggregation.private.sealer import PrivateSealer
from fedsense.aggregation.sealer import Sealer


def aggregator_for(method: Method, steps: Iterable[Step], state: Arrays, accounts: Path) -> Aggregator:
    """Return a run's aggregator, or refuse `steps` that it could not add.

    `accounts` notes what noise spends.
    """
    settings = method.settings
    if not settings.is_private:
        return PlainAggregator(state)
    for step in steps:
        check_step(step, settings)
    budget = (
        Budget(settings, accounts, state, is_classifier=method.supervised) if settings.dp_epsilon else None
    )
    return (OneExchangeAggregator if settings.collect_for else PrivateAggregator)(state, settings, budget)


def first_request(settings: Settings, members: list[str]) -> RecordDict:
    """Under `collect-for`: return the request of the scaling, which goes out with the roll call."""
    own = OneExchangeAggregator.first_request(members) if settings.is_private else {}
    return RecordDict({"arrays": ArrayRecord(), **own})


def sealer_for(
    settings: Settings, run_id: str, policy: Policy, simulated_nodes: int | None, home: Callable[[], Home]
) -> Sealer:
    """Return a device's sealer. Only a private one needs a `home`."""
    if settings.is_private:
        return PrivateSealer(settings, run_id, policy, home())
    return PlainSealer(settings.min_count, simulated_nodes)
