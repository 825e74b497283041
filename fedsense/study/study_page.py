"""A study's HTML page."""

import statistics
from collections.abc import Sequence

from markupsafe import Markup

from fedsense.report import html
from fedsense.study.results import (
    ArmResult,
    Table,
    by_condition,
    detail_tables,
    main_tables,
    paired_difference,
)

LINE_STYLES = ("-", "--", ":")


def _mean_curve(result: ArmResult) -> tuple[list[int], list[float]]:
    scores: dict[int, list[float]] = {}
    for outcome in result.outcomes.values():
        for server_round, accuracy in outcome.get("curve", ()):
            scores.setdefault(server_round, []).append(100 * accuracy)
    return sorted(scores), [statistics.fmean(scores[server_round]) for server_round in sorted(scores)]


def _plots(group: list[ArmResult], baseline_row: str | None) -> Markup:
    baseline = next((result for result in group if result.arm.row == baseline_row), group[0])
    with html.figure(10.4, max(2.8, 0.9 + 0.27 * len(group))) as figure:
        seeds, gaps, curves = figure.subplots(1, 3)
        for place, result in enumerate(group):
            colour, accuracies = (
                f"C{place % 10}",
                [100 * value for value in result.values("accuracy").values()],
            )
            if not accuracies:
                continue
            seeds.plot(accuracies, [place] * len(accuracies), "o", color=colour, alpha=0.4, markersize=4)
            seeds.plot(statistics.fmean(accuracies), place, "D", color=colour, markersize=5)
            if difference := paired_difference(result.values("accuracy"), baseline.values("accuracy")):
                gaps.errorbar(
                    100 * difference[0],
                    place,
                    xerr=100 * (difference[1] or 0),
                    fmt="D",
                    color=colour,
                    markersize=5,
                )
            curves.plot(*_mean_curve(result), LINE_STYLES[place // 10 % 3], color=colour, marker=".")
        for axes, names in ((seeds, [result.arm.row for result in group]), (gaps, [""] * len(group))):
            axes.set_yticks(range(len(group)), names)
            axes.set_ylim(len(group) - 0.5, -0.5)
        gaps.axvline(0, color="#6b7280", linewidth=1)
        seeds.set_xlabel("Accuracy %: each seed, and the mean")
        gaps.set_xlabel(f"Points against {baseline.arm.row}, 95% interval")
        curves.set(xlabel="Round", ylabel="Mean accuracy %")
        return html.image(figure, "Accuracy by seed, paired differences and learning curves")


def _section(table: Table, *more: Markup) -> Markup:
    return html.section(table.title, table.note, html.table(table.header, table.rows), *more)


def study_page(title: str, results: Sequence[ArmResult], baseline: str | None) -> str:
    """Return the page: for each condition a table and plots, then the details."""
    groups = zip(main_tables(results, baseline), by_condition(results).values(), strict=True)
    sections = [_section(table, _plots(group, baseline)) for table, group in groups]
    return html.page(title, [*sections, *map(_section, detail_tables(results))])
