"""A study's HTML page."""

import statistics
import textwrap
from collections.abc import Iterable, Sequence

from common.names import listing
from fedsense.report import plots
from fedsense.report.pages import page
from fedsense.report.wording import counted
from fedsense.research.study.plan import StudyPlan
from fedsense.research.study.results import (
    ArmResult,
    baseline_of,
    by_condition,
    compared_key,
    compared_title,
    detail_tables,
    main_tables,
    paired_difference,
)
from fedsense.research.study.setup import setup_tables

MOST_VERDICTS = 4
LINE_STYLES = ("-", "--", ":")
LONGEST_LINE = 22


def _wrapped(label: str) -> str:
    return textwrap.fill(label, LONGEST_LINE)


def _height(labels: Iterable[str]) -> float:
    """Return the inches that some labels take, one above the other."""
    return sum(0.1 + 0.15 * len(_wrapped(label).splitlines()) for label in labels)


def _mean_curve(result: ArmResult) -> tuple[list[int], list[float]]:
    scores: dict[int, list[float]] = {}
    for outcome in result.outcomes.values():
        for server_round, accuracy in () if outcome.get("too_little") else outcome.get("curve", ()):
            scores.setdefault(server_round, []).append(100 * accuracy)
    return sorted(scores), [statistics.fmean(scores[server_round]) for server_round in sorted(scores)]


def _seeds(group: list[ArmResult], key: str) -> list[plots.Image]:
    scored = {r.arm.label: [100 * value for value in r.scores(key).values()] for r in group if r.scores(key)}
    if not scored:
        return []
    with plots.figure(1.2 + _height(scored)) as figure:
        axes = figure.subplots()
        if any(len(values) > 1 for values in scored.values()):
            points = [(value, place) for place, values in enumerate(scored.values()) for value in values]
            axes.plot(*zip(*points, strict=True), "o", color="C0", alpha=0.35, markersize=4, label="one run")
        axes.plot(
            [*map(statistics.fmean, scored.values())],
            range(len(scored)),
            "D",
            color="C0",
            markersize=5,
            label="mean",
        )
        axes.set_yticks(range(len(scored)), [*map(_wrapped, scored)])
        axes.set(
            ylim=(len(scored) - 0.5, -0.5),
            xlim=plots.percent_limits(axes.get_xlim(), 10),
            xlabel=f"{compared_title(group)}, %",
        )
        figure.legend(loc="outside upper right", ncols=2)
        return [plots.image(figure, "Accuracy of each run, and the mean")]


def _gaps(group: list[ArmResult], baseline: ArmResult, key: str) -> list[plots.Image]:
    found = {
        r.arm.label: paired_difference(r.scores(key), baseline.scores(key))
        for r in group
        if r is not baseline
    }
    gaps = {label: (100 * gap[0], 100 * (gap[1] or 0)) for label, gap in found.items() if gap}
    if not gaps:
        return []
    means, halves = zip(*gaps.values(), strict=True)
    with plots.figure(1.4 + _height(gaps)) as figure:
        axes = figure.subplots()
        label = (
            "mean and 95% interval"
            if any(gap and gap[1] is not None for gap in found.values())
            else "one run"
        )
        axes.errorbar(means, range(len(gaps)), xerr=halves, fmt="D", markersize=5, label=label)
        axes.axvline(0, color="#6b7280", linewidth=1)
        axes.set_yticks(range(len(gaps)), [*map(_wrapped, gaps)])
        low, high = axes.get_xlim()
        axes.set(ylim=(len(gaps) - 0.5, -0.5), xlim=(min(low, -3), max(high, 3)))
        axes.set_xlabel(_wrapped(f"Points against {baseline.arm.label}"))
        figure.legend(loc="outside upper right")
        return [plots.image(figure, "Paired differences")]


def _curves(group: list[ArmResult]) -> list[plots.Image]:
    curves = {r.arm.label: curve for r in group if len((curve := _mean_curve(r))[0]) > 1}
    if not curves:
        return []
    with plots.figure(2.6 + _height(curves) / 2) as figure:
        axes = figure.subplots()
        lines = [
            axes.plot(*curve, LINE_STYLES[place // 10 % 3], color=f"C{place % 10}", marker=".")[0]
            for place, curve in enumerate(curves.values())
        ]
        plots.by_round(axes)
        has_clusters = any(result.values("cluster_count") for result in group)
        axes.set(
            ylabel="Accuracy or majority vote, %" if has_clusters else "Accuracy, %",
            ylim=plots.percent_limits(axes.get_ylim(), 20),
        )
        figure.legend(lines, [*map(_wrapped, curves)], loc="outside lower center", ncols=2)
        return [plots.image(figure, "Mean accuracy by round")]


def _verdict(condition: str, group: list[ArmResult]) -> str:
    """Say which row is first, and whether its lead over the next is more than chance."""
    key = compared_key(group)
    ranked = sorted(
        (r for r in group if r.scores(key)), key=lambda r: -statistics.fmean(r.scores(key).values())
    )
    start = f"With {condition}, " if condition else "Here "
    if not ranked:
        return f"{start}no run has a score."
    first, *rest = ranked
    score = f"{statistics.fmean(first.scores(key).values()):.1%} ({compared_title(group).lower()})"
    if not rest:
        return f"{start}{first.arm.label} scores {score}."
    mean, half = paired_difference(first.scores(key), rest[0].scores(key)) or (0, None)
    if (abs(mean) < 5e-4 and half is not None) or first.scores(key) == rest[0].scores(key):
        return f"{start}{first.arm.label} and {rest[0].arm.label} tie at {score}."
    how = "clearly ahead of" if half is not None and mean > half else "but chance may explain its lead over"
    return f"{start}{first.arm.label} is first with {score}, {how} {rest[0].arm.label}."


def _opening(study: StudyPlan, results: Sequence[ArmResult]) -> str:
    groups = by_condition(results)
    under = f" under {len(groups)} conditions" if len(groups) > 1 else ""
    verdicts = [
        _verdict(*group)
        for group in list(groups.items())[: MOST_VERDICTS + (len(groups) == MOST_VERDICTS + 1)]
    ]
    verdicts += [f"The tables have the other {len(groups) - MOST_VERDICTS}."] * (
        len(groups) > MOST_VERDICTS + 1
    )
    failed = sum(o["status"] != "finished" for result in results for o in result.outcomes.values())
    return " ".join(
        [
            f"This study ran {listing(dict.fromkeys(result.arm.label for result in results))}{under}, with "
            f"{counted(study.seeds, 'seed')} each.",
            *verdicts,
            *[f"{counted(failed, 'run')} failed."] * bool(failed),
        ]
    )


def study_page(study: StudyPlan, results: Sequence[ArmResult]) -> str:
    """Return the page: what was run, then for each condition a table and plots, then the details."""
    comparisons = []
    for table, group in zip(main_tables(results, study), by_condition(results).values(), strict=True):
        key = compared_key(group)
        images = [*_seeds(group, key), *_gaps(group, baseline_of(group, study), key), *_curves(group)]
        comparisons.append((table, images))
    details = detail_tables(results)
    titles = [
        *(title for table, _ in comparisons for title in table.header),
        *(table.title for table in details),
    ]
    titles += ["Majority vote"] * any("vote" in title for title in titles)
    return page(
        "study",
        study.title,
        _opening(study, results),
        setup=setup_tables(study, results),
        comparisons=comparisons,
        details=details,
        titles="|".join(["", *titles]),
    )
