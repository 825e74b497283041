"""A run's figures under the names that a study's page and its CSV both use.

A clustering has two scores. Its `accuracy` is by its clusters' names, which is what users get. Its
`majority_vote` is the papers' measure, and is what its summary calls accuracy.
"""

from fedsense.report.wording import device_scores
from fedsense.research.study.cells import Outcome

VOTE = "majority_vote"


def is_clustering(outcome: Outcome) -> bool:
    return outcome.get("supervised") is False


def figures_of(outcome: Outcome) -> Outcome:
    """Return an outcome in which no figure by majority vote has the name of an accuracy."""
    devices = device_scores(outcome)
    worst = min(devices.values()) if len(devices) > 1 else None
    if not is_clustering(outcome):
        return outcome | {"worst_device_accuracy": worst}
    named = outcome.get("named_accuracy")
    return outcome | {
        "accuracy": named,
        "final_accuracy": named,
        "recall": outcome.get("named_recall"),
        "worst_client_accuracy": None,
        f"worst_device_{VOTE if named is None else 'accuracy'}": worst,
        VOTE: outcome["accuracy"],
        f"{VOTE}_recall": outcome.get("recall"),
        f"worst_client_{VOTE}": outcome.get("worst_client_accuracy"),
    }


def recall_of(figures: Outcome, key: str) -> dict[str, float | None]:
    """Return `recall` or `majority_vote_recall` by class; nothing if the run lacks it."""
    return dict(zip(figures["classes"], figures[key], strict=True)) if figures.get(key) else {}
