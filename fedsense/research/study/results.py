"""A study's outcomes as tables: means, spreads and paired differences."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from common.options import Overrides
from fedsense.report.pages import PageTable
from fedsense.research.study.cells import Outcome
from fedsense.research.study.figures import VOTE, recall_of
from fedsense.research.study.plan import Arm, StudyPlan
from fedsense.research.study.tuning import Choice

MISSING = "-"


@dataclass(frozen=True)
class ArmResult:
    """An arm's outcomes, by seed, as `figures_of` gives them."""

    arm: Arm
    outcomes: dict[int, Outcome]
    choice: Choice | None = None
    cells: dict[int, str] = field(default_factory=dict)

    def values(self, key: str) -> dict[int, float]:
        """Return a figure of each seed that finished and has it."""
        return {seed: outcome[key] for seed, outcome in self.outcomes.items() if outcome.get(key) is not None}

    def scores(self, key: str) -> dict[int, float]:
        """Return each seed's figure, or else its `accuracy`; but none that rests on too little."""
        figures = self.values("accuracy") | self.values(key)
        return {seed: figure for seed, figure in figures.items() if not self.outcomes[seed].get("too_little")}

    def mean(self, key: str) -> float | None:
        """Return a figure's mean over the seeds."""
        return statistics.fmean(values.values()) if (values := self.values(key)) else None


def paired_difference(first: dict[int, float], second: dict[int, float]) -> tuple[float, float | None] | None:
    """Return the mean of first - second over shared seeds, and the half-width of its 95% t-interval."""
    from scipy.stats import t

    gaps = [first[seed] - second[seed] for seed in first if seed in second]
    if len(gaps) < 2:
        return (gaps[0], None) if gaps else None
    return statistics.fmean(gaps), float(t.ppf(0.975, len(gaps) - 1)) * statistics.stdev(gaps) / len(
        gaps
    ) ** 0.5


def by_condition(results: Sequence[ArmResult]) -> dict[str, list[ArmResult]]:
    """Group results by condition, keeping their order."""
    groups: dict[str, list[ArmResult]] = {}
    for result in results:
        groups.setdefault(result.arm.condition, []).append(result)
    return groups


def _number(value: float | None, factor: float = 100, digits: int = 1) -> str:
    return MISSING if value is None else f"{factor * value:.{digits}f}"


def _spread(values: Sequence[float]) -> str:
    if len(values) < 2:
        return _number(values[0] if values else None)
    return f"{_number(statistics.fmean(values))} ± {_number(statistics.stdev(values))}"


def baseline_of(group: list[ArmResult], study: StudyPlan) -> ArmResult:
    """Return the result that the others are compared with."""
    return next((result for result in group if result.arm.row == study.baseline), group[0])


def compared_key(group: list[ArmResult]) -> str:
    """Return `accuracy`, which is what users get, unless some row's clusters have no names."""
    return (
        VOTE if any(result.values(VOTE) and not result.values("accuracy") for result in group) else "accuracy"
    )


def compared_title(group: list[ArmResult]) -> str:
    """Name the figure that the rows are compared by.

    Beside a majority vote, a classifier has its accuracy.
    """
    if compared_key(group) == "accuracy":
        return "Accuracy"
    has_classifier = any(result.values("accuracy") and not result.values(VOTE) for result in group)
    return "Accuracy or majority vote" if has_classifier else "Majority vote"


def _versus(result: ArmResult, baseline: ArmResult, key: str) -> str:
    difference = paired_difference(result.scores(key), baseline.scores(key))
    if result is baseline or difference is None:
        return MISSING
    mean, half = difference
    return f"{100 * mean:+.1f}" + (
        "" if half is None else f" [{100 * (mean - half):+.1f}, {100 * (mean + half):+.1f}]"
    )


def _rounds_to(goal: float, result: ArmResult) -> str:
    """Give the median over the seeds of the first scored round at the goal, if most of them reach it."""
    firsts = [
        next((at for at, accuracy in outcome["curve"] if 100 * accuracy >= goal), math.inf)
        for outcome in result.outcomes.values()
        if "curve" in outcome
    ]
    return f"{median:g}" if firsts and math.isfinite(median := statistics.median(firsts)) else MISSING


def _main_table(title: str, group: list[ArmResult], study: StudyPlan) -> PageTable:
    baseline, key = baseline_of(group, study), compared_key(group)
    by_names, has_clusters = key != VOTE, any(result.values(VOTE) for result in group)
    # Each column: its title, the figure's key, a factor and the digits.
    columns = [
        ("Lowest run %" if by_names else "Lowest run by vote %", "lowest", 100, 1),
        ("Majority vote %", VOTE, 100, 1) if by_names else ("Accuracy %", "accuracy", 100, 1),
        ("Worst device %", "worst_device_accuracy", 100, 1),
        ("Worst device by vote %", f"worst_device_{VOTE}", 100, 1),
        ("Worst label mix %", "worst_client_accuracy", 100, 1),
        ("Worst label mix by vote %", f"worst_client_{VOTE}", 100, 1),
        ("Own label mix %", "own_mix_accuracy", 100, 1),
        ("J", "cluster_count", 1, 0), ("Hungarian %", "hungarian_accuracy", 100, 1), ("NMI", "nmi", 1, 3),
        ("ARI", "ari", 1, 3), ("MB up", "bytes_up", 1e-6, 2), ("MB down", "bytes_down", 1e-6, 2),
        ("CPU s", "device_cpu_seconds", 1, 1),
    ]  # fmt: skip
    any_is_personal = any(result.mean("personalised") for result in group)

    def of_run(outcome: Outcome, name: str) -> float | None:
        is_by_person = outcome.get("partition") in (None, "subject")
        is_hidden = (
            (outcome.get("too_little") and not name.startswith(("bytes", "device_cpu", "cluster")))
            or name.startswith("worst_client" if is_by_person else "worst_device")
            or (name == "own_mix_accuracy" and not any_is_personal)
        )
        return None if is_hidden else outcome.get(name)

    def figure(result: ArmResult, name: str) -> float | None:
        if name == "lowest":
            return min(scores.values()) if len(scores := result.scores(key)) > 1 else None
        values = [
            value for outcome in result.outcomes.values() if (value := of_run(outcome, name)) is not None
        ]
        return statistics.fmean(values) if values else None

    shown = [column for column in columns if any(figure(result, column[1]) is not None for result in group)]
    rows = [
        [
            result.arm.label,
            f"{sum(o['status'] == 'finished' for o in result.outcomes.values())}/{len(result.outcomes)}",
            _spread(list(result.scores(key).values())),
            *[_versus(result, baseline, key)] * (len(group) > 1),
            *(_number(figure(result, name), factor, digits) for _, name, factor, digits in shown),
            *([_rounds_to(study.goal, result)] if study.goal else []),
        ]
        for result in group
    ]
    header = [
        "",
        "Seeds",
        f"{compared_title(group)} %",
        *[f"Against {baseline.arm.label}"] * (len(group) > 1),
    ]
    header += [column[0] for column in shown]
    if study.goal:
        header.append(f"Rounds to {study.goal:g}%" + " (clusters by vote)" * has_clusters)
    return PageTable(title, header, rows, _note(group, by_names, has_clusters))


def _note(group: list[ArmResult], by_names: bool, has_clusters: bool) -> str:
    note = "One seed, so chance alone may explain a difference."
    if any(len(result.outcomes) > 1 for result in group):
        note = "Mean ± standard deviation over seeds."
        note += " Differences are paired by seed, with a 95% t-interval." * (len(group) > 1)
    if has_clusters:
        note += (
            " A clustering's accuracy is by its clusters' names. The majority vote is the paper's measure, "
            "which rises with J and flatters on a small test set."
        )
        note += "" if by_names else " The rows are compared by it, since some have no names."
    causes = {o["too_little"] for result in group for o in result.outcomes.values() if o.get("too_little")}
    return note + (
        f" Scores are left out where there is too little for them: {min(causes)}." if causes else ""
    )


def _recall_table(title: str, group: list[ArmResult], key: str) -> PageTable:
    scored = {r.arm.label: [own for o in r.outcomes.values() if (own := recall_of(o, key))] for r in group}
    classes = list(dict.fromkeys(name for runs in scored.values() for own in runs for name in own))

    def mean(runs: list[dict[str, float | None]], name: str) -> str:
        known = [value for own in runs if (value := own.get(name)) is not None]
        return _number(statistics.fmean(known) if known else None)

    rows = [[label, *(mean(runs, name) for name in classes)] for label, runs in scored.items() if runs]
    return PageTable(title, ["", *classes], rows, "Of the last round's model; mean over seeds.")


def settings_text(overrides: Overrides) -> str:
    """Return settings as they are typed."""
    return " ".join(f"{key}={value}" for key, value in overrides.items())


def main_tables(results: Sequence[ArmResult], study: StudyPlan) -> list[PageTable]:
    """Return the comparison of the rows under each condition."""
    return [
        _main_table(condition or "Results", group, study)
        for condition, group in by_condition(results).items()
    ]


def detail_tables(results: Sequence[ArmResult]) -> list[PageTable]:
    """Return the recall of each class, the settings tried on validation data, and the failures."""
    tables = [
        _recall_table(f"{title} %, {condition}".rstrip(", "), group, key)
        for condition, group in by_condition(results).items()
        for title, key in (("Recall", "recall"), ("Recall by majority vote", f"{VOTE}_recall"))
    ]
    tried = [
        [
            r.arm.label,
            r.arm.condition,
            settings_text(candidate),
            _number(score),
            "yes" * (candidate is r.choice.overrides),
        ]
        for r in results
        if r.choice
        for candidate, score in r.choice.trials
    ]
    failed = [
        [r.arm.label, r.arm.condition, str(seed), outcome["error"]]
        for r in results
        for seed, outcome in r.outcomes.items()
        if outcome["status"] != "finished"
    ]
    note = "A clustering is tuned by its majority vote." * any(result.values(VOTE) for result in results)
    tables.append(
        PageTable("Settings tried", ["", "Condition", "Settings", "Validation %", "Chosen"], tried, note)
    )
    tables.append(
        PageTable(
            "Failed runs", ["", "Condition", "Seed", "Cause"], failed, "Left out of every figure above."
        )
    )
    return [table for table in tables if table.rows]
