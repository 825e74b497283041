"""A study's HTML page."""

import statistics
from collections.abc import Sequence

from markupsafe import Markup

from fedsense.report import html
from fedsense.report.html import Table
from fedsense.study.plan import Study
from fedsense.study.results import (
    ArmResult,
    baseline_of,
    by_condition,
    compared_key,
    detail_tables,
    main_tables,
    paired_difference,
)
from fedsense.study.setup import setup_tables

LINE_STYLES = ("-", "--", ":")
LONGEST_LABEL = 24


def _short(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else f"{label[: LONGEST_LABEL - 1]}…"


def _mean_curve(result: ArmResult) -> tuple[list[int], list[float]]:
    scores: dict[int, list[float]] = {}
    for outcome in result.outcomes.values():
        for server_round, accuracy in () if outcome.get("too_little") else outcome.get("curve", ()):
            scores.setdefault(server_round, []).append(100 * accuracy)
    return sorted(scores), [statistics.fmean(scores[server_round]) for server_round in sorted(scores)]


def _seeds(group: list[ArmResult], key: str) -> list[Markup]:
    scored = {r.arm.label: [100 * value for value in r.scores(key).values()] for r in group if r.scores(key)}
    if not scored:
        return []
    with html.figure(1.2 + 0.25 * len(scored)) as figure:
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
        axes.set_yticks(range(len(scored)), [*map(_short, scored)])
        axes.set(
            ylim=(len(scored) - 0.5, -0.5),
            xlim=html.percent_limits(axes.get_xlim(), 10),
            xlabel="Accuracy, %",
        )
        figure.legend(loc="outside upper right", ncols=2)
        return [html.image(figure, "Accuracy of each run, and the mean")]


def _gaps(group: list[ArmResult], baseline: ArmResult, key: str) -> list[Markup]:
    found = {
        r.arm.label: paired_difference(r.scores(key), baseline.scores(key))
        for r in group
        if r is not baseline
    }
    gaps = {label: (100 * gap[0], 100 * (gap[1] or 0)) for label, gap in found.items() if gap}
    if not gaps:
        return []
    means, halves = zip(*gaps.values(), strict=True)
    with html.figure(1.2 + 0.25 * len(group)) as figure:
        axes = figure.subplots()
        label = (
            "mean and 95% interval"
            if any(gap and gap[1] is not None for gap in found.values())
            else "one run"
        )
        axes.errorbar(means, range(len(gaps)), xerr=halves, fmt="D", markersize=5, label=label)
        axes.axvline(0, color="#6b7280", linewidth=1)
        axes.set_yticks(range(len(gaps)), [*map(_short, gaps)])
        low, high = axes.get_xlim()
        axes.set(ylim=(len(gaps) - 0.5, -0.5), xlim=(min(low, -3), max(high, 3)))
        axes.set_xlabel(f"Points against {_short(baseline.arm.label)}")
        figure.legend(loc="outside upper right")
        return [html.image(figure, "Paired differences")]


def _curves(group: list[ArmResult]) -> list[Markup]:
    curves = {r.arm.label: curve for r in group if len((curve := _mean_curve(r))[0]) > 1}
    if not curves:
        return []
    with html.figure(2.6 + 0.1 * len(curves)) as figure:
        axes = figure.subplots()
        lines = [
            axes.plot(*curve, LINE_STYLES[place // 10 % 3], color=f"C{place % 10}", marker=".")[0]
            for place, curve in enumerate(curves.values())
        ]
        html.by_round(axes)
        has_clusters = any(result.values("cluster_count") for result in group)
        axes.set(
            ylabel="Accuracy or majority vote, %" if has_clusters else "Accuracy, %",
            ylim=html.percent_limits(axes.get_ylim(), 20),
        )
        figure.legend(lines, [*map(_short, curves)], loc="outside lower center", ncols=2)
        return [html.image(figure, "Mean accuracy by round")]


def _section(table: Table, *more: Markup, words: bool = False) -> Markup:
    return html.section(table.title, table.note, html.table(table.header, table.rows, words=words), *more)


def study_page(study: Study, results: Sequence[ArmResult]) -> str:
    """Return the page: what was run, then for each condition a table and plots, then the details."""
    sections = [_section(table, words=True) for table in setup_tables(study, results)]
    for table, group in zip(main_tables(results, study), by_condition(results).values(), strict=True):
        key, baseline = compared_key(group), baseline_of(group, study)
        sections.append(
            _section(table, html.plots([*_seeds(group, key), *_gaps(group, baseline, key), *_curves(group)]))
        )
    return html.page(study.title, [*sections, *map(_section, detail_tables(results))])
