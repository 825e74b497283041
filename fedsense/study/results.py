"""A study's outcomes as tables: means, spreads and paired differences."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from common.options import Overrides
from fedsense.report.html import Table
from fedsense.study.cells import Outcome
from fedsense.study.plan import Arm, Study
from fedsense.study.tuning import Choice

MISSING = "-"


@dataclass(frozen=True)
class ArmResult:
    """An arm's outcomes, by seed."""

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


def baseline_of(group: list[ArmResult], study: Study) -> ArmResult:
    """Return the result that the others are compared with."""
    return next((result for result in group if result.arm.row == study.baseline), group[0])


def compared_key(group: list[ArmResult]) -> str:
    """Return `named_accuracy`, which is what users get, if every row that clusters has it."""
    clustering = [result for result in group if result.values("nmi")]
    return (
        "named_accuracy" if clustering and all(r.values("named_accuracy") for r in clustering) else "accuracy"
    )


def _versus(result: ArmResult, baseline: ArmResult, key: str) -> str:
    difference = paired_difference(result.scores(key), baseline.scores(key))
    if result is baseline or difference is None:
        return MISSING
    mean, half = difference
    return f"{100 * mean:+.1f}" + (
        "" if half is None else f" [{100 * (mean - half):+.1f}, {100 * (mean + half):+.1f}]"
    )


def _main_table(title: str, group: list[ArmResult], study: Study) -> Table:
    baseline, key = baseline_of(group, study), compared_key(group)
    by_names, has_clusters = key != "accuracy", any(result.values("nmi") for result in group)
    # Each column: its title, the figure's key, a factor and the digits.
    columns = [
        ("Majority vote %", "vote", 100, 1) if by_names else ("By names %", "named_accuracy", 100, 1),
        ("Lowest run %", "lowest", 100, 1), ("Worst device %", "worst device", 100, 1),
        ("Worst label mix %", "worst mix", 100, 1), ("Own label mix %", "own mix", 100, 1),
        ("J", "cluster_count", 1, 0), ("Hungarian %", "hungarian_accuracy", 100, 1), ("NMI", "nmi", 1, 3),
        ("ARI", "ari", 1, 3), ("MB up", "bytes_up", 1e-6, 2), ("MB down", "bytes_down", 1e-6, 2),
        ("CPU s", "device_cpu_seconds", 1, 1),
    ]  # fmt: skip
    any_is_personal = any(result.mean("personalised") for result in group)

    def of_run(outcome: Outcome, name: str) -> float | None:
        is_dealt_out, devices = outcome.get("partition"), outcome.get("device_accuracy", {})
        derived = {
            "vote": outcome["accuracy"] if "nmi" in outcome else None,
            "worst device": min(devices.values())
            if len(devices) > 1 and is_dealt_out in (None, "subject")
            else None,
            "worst mix": outcome.get("worst_client_accuracy")
            if is_dealt_out not in (None, "subject")
            else None,
            "own mix": outcome.get("own_mix_accuracy") if any_is_personal else None,
        }
        is_hidden = outcome.get("too_little") and not name.startswith(("bytes", "device_cpu", "cluster"))
        return None if is_hidden else derived.get(name, outcome.get(name))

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
        ]
        for result in group
    ]
    header = ["", "Seeds", "Accuracy %", *[f"Against {baseline.arm.label}"] * (len(group) > 1)]
    return Table(
        title, [*header, *(column[0] for column in shown)], rows, _note(group, by_names, has_clusters)
    )


def _note(group: list[ArmResult], by_names: bool, has_clusters: bool) -> str:
    note = "One seed, so chance alone may explain a difference."
    if any(len(result.scores("accuracy")) > 1 for result in group):
        note = "Mean ± standard deviation over seeds."
        note += " Differences are paired by seed, with a 95% t-interval." * (len(group) > 1)
    if has_clusters:
        note += " A clustering's accuracy is " + (
            "by its clusters' names. The majority vote is the paper's measure, "
            if by_names
            else "a majority vote, "
        )
        note += "which rises with J and flatters on a small test set."
    causes = {o["too_little"] for result in group for o in result.outcomes.values() if o.get("too_little")}
    return note + (
        f" Scores are left out where there is too little for them: {min(causes)}." if causes else ""
    )


def _recall_table(title: str, group: list[ArmResult]) -> Table | None:
    scored = [(result, [o for o in result.outcomes.values() if "recall" in o]) for result in group]
    classes = list(dict.fromkeys(name for _, outcomes in scored for o in outcomes for name in o["classes"]))

    def recall(outcomes: list[Outcome], name: str) -> str:
        values = [dict(zip(o["classes"], o["recall"], strict=True)).get(name) for o in outcomes]
        known = [value for value in values if value is not None]
        return _number(statistics.fmean(known) if known else None)

    rows = [[result.arm.label, *(recall(outcomes, name) for name in classes)] for result, outcomes in scored]
    return (
        Table(title, ["", *classes], rows, "Of the last round's model; mean over seeds.") if classes else None
    )


def settings_text(overrides: Overrides) -> str:
    """Return settings as they are typed."""
    return " ".join(f"{key}={value}" for key, value in overrides.items())


def main_tables(results: Sequence[ArmResult], study: Study) -> list[Table]:
    """Return the comparison of the rows under each condition."""
    return [
        _main_table(condition or "Results", group, study)
        for condition, group in by_condition(results).items()
    ]


def detail_tables(results: Sequence[ArmResult]) -> list[Table]:
    """Return the recall of each class, the settings tried on validation data, and the failures."""
    tables = [
        _recall_table(f"Recall %, {condition}".rstrip(", "), group)
        for condition, group in by_condition(results).items()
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
    tables.append(Table("Settings tried", ["", "Condition", "Settings", "Validation %", "Chosen"], tried))
    tables.append(
        Table("Failed runs", ["", "Condition", "Seed", "Cause"], failed, "Left out of every figure above.")
    )
    return [table for table in tables if table and table.rows]
