"""A study's outcomes as tables: means, spreads and paired differences."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from common.options import Overrides
from fedsense.study.cells import Outcome
from fedsense.study.plan import Arm
from fedsense.study.tuning import Choice

MISSING = "-"


@dataclass(frozen=True)
class Table:
    """Text that each output format renders in its own way."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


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


def _versus(result: ArmResult, baseline: ArmResult) -> str:
    difference = paired_difference(result.values("accuracy"), baseline.values("accuracy"))
    if result is baseline or difference is None:
        return MISSING
    mean, half = difference
    return f"{100 * mean:+.1f}" + (
        "" if half is None else f" [{100 * (mean - half):+.1f}, {100 * (mean + half):+.1f}]"
    )


def _main_table(title: str, group: list[ArmResult], baseline_row: str | None) -> Table:
    baseline = next((result for result in group if result.arm.row == baseline_row), group[0])
    # Each column: its title, the summary's key, a factor and the digits.
    columns = [
        ("Lowest seed %", "lowest", 100, 1), ("Worst client %", "worst_client_accuracy", 100, 1),
        ("J", "cluster_count", 1, 0), ("Hungarian %", "hungarian_accuracy", 100, 1), ("NMI", "nmi", 1, 3),
        ("ARI", "ari", 1, 3), ("MB up", "bytes_up", 1e-6, 2), ("MB down", "bytes_down", 1e-6, 2),
        ("CPU s", "device_cpu_seconds", 1, 1),
    ]  # fmt: skip

    def figure(result: ArmResult, key: str) -> float | None:
        return min(result.values("accuracy").values(), default=None) if key == "lowest" else result.mean(key)

    shown = [column for column in columns if any(figure(result, column[1]) is not None for result in group)]
    rows = [
        [
            result.arm.row,
            f"{sum(o['status'] == 'finished' for o in result.outcomes.values())}/{len(result.outcomes)}",
            _spread(list(result.values("accuracy").values())),
            _versus(result, baseline),
            *(_number(figure(result, key), factor, digits) for _, key, factor, digits in shown),
        ]
        for result in group
    ]
    note = "Mean ± standard deviation over seeds. Differences are paired by seed, with a 95% t-interval."
    if any(result.values("cluster_count") for result in group):
        note += (
            " A clustering's accuracy is a majority vote, "
            "which rises with J and flatters on a small test set."
        )
    header = ["", "Seeds", "Accuracy %", f"Against {baseline.arm.row}", *(column[0] for column in shown)]
    return Table(title, header, rows, note)


def _recall_table(title: str, group: list[ArmResult]) -> Table | None:
    scored = [(result, [o for o in result.outcomes.values() if "recall" in o]) for result in group]
    classes = list(dict.fromkeys(name for _, outcomes in scored for o in outcomes for name in o["classes"]))

    def recall(outcomes: list[Outcome], name: str) -> str:
        values = [dict(zip(o["classes"], o["recall"], strict=True)).get(name) for o in outcomes]
        known = [value for value in values if value is not None]
        return _number(statistics.fmean(known) if known else None)

    rows = [[result.arm.row, *(recall(outcomes, name) for name in classes)] for result, outcomes in scored]
    return (
        Table(title, ["", *classes], rows, "Of the last round's model; mean over seeds.") if classes else None
    )


def settings_text(overrides: Overrides) -> str:
    """Return settings as they are typed."""
    return " ".join(f"{key}={value}" for key, value in overrides.items())


def main_tables(results: Sequence[ArmResult], baseline: str | None) -> list[Table]:
    """Return the comparison of the rows under each condition."""
    return [
        _main_table(condition or "Results", group, baseline)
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
            r.arm.row,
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
        [r.arm.row, r.arm.condition, str(seed), outcome["error"]]
        for r in results
        for seed, outcome in r.outcomes.items()
        if outcome["status"] != "finished"
    ]
    tables.append(Table("Settings tried", ["", "Condition", "Settings", "Validation %", "Chosen"], tried))
    tables.append(
        Table("Failed runs", ["", "Condition", "Seed", "Cause"], failed, "Left out of every figure above.")
    )
    return [table for table in tables if table and table.rows]
