"""A study's HTML page."""

import statistics
from collections.abc import Sequence

from markupsafe import Markup

from common.names import listing
from fedsense.report import html
from fedsense.report.html import Table
from fedsense.report.wording import counted
from fedsense.research.study.plan import Study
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
LONGEST_LABEL = 24
# By the start of a column's title.
TERMS = {
    "Seeds": "The runs that finished, of those that were asked for. Each seed has its own split and start.",
    "Accuracy": "The share of held-out samples that get the right answer. For a network it is the mean of "
    "the last five rounds. Clusters answer with the names that the training labels gave them.",
    "Majority vote": "Each cluster takes its commonest held-out label. No user has those labels, so it "
    "flatters.",
    "Against": "The mean difference from that row in points, seed by seed. If the brackets hold 0, chance "
    "may explain it.",
    "Lowest run": "The worst seed's score.",
    "Worst device": "The lowest score of a device on its own held-out samples, if it has enough to judge by.",
    "Worst label mix": "The score under the least favourable client's mix of classes.",
    "Own label mix": "The mean score of each client's model under its own mix of classes.",
    "J": "The number of clusters.",
    "Hungarian": "The accuracy if each class may take only one cluster.",
    "NMI": "Normalised mutual information of clusters and classes, from 0 to 1.",
    "ARI": "Adjusted Rand index: how far they agree on pairs of samples, from 0 by chance to 1.",
    "MB": "The arrays that built the model, sent up to the server or down to all the devices.",
    "CPU s": "The devices' processor time, together.",
    "Rounds to": "The first scored round at that accuracy, as the median over the seeds; a dash if "
    "most never reach it.",
    "Recall": "The share of a class's samples that the model finds.",
}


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
            xlabel=f"{compared_title(group)}, %",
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
    how = "clearly ahead of" if half is not None and mean > half else "but chance may explain its lead over"
    return f"{start}{first.arm.label} is first with {score}, {how} {rest[0].arm.label}."


def _opening(study: Study, results: Sequence[ArmResult]) -> str:
    groups = by_condition(results)
    under = f" under {len(groups)} conditions" if len(groups) > 1 else ""
    verdicts = [_verdict(*group) for group in list(groups.items())[:MOST_VERDICTS]]
    failed = sum(o["status"] != "finished" for result in results for o in result.outcomes.values())
    return " ".join(
        [
            f"This study ran {listing(dict.fromkeys(result.arm.label for result in results))}{under}, with "
            f"{counted(study.seeds, 'seed')} each.",
            *verdicts,
            *[f"{counted(failed, 'run')} failed."] * bool(failed),
        ]
    )


def study_page(study: Study, results: Sequence[ArmResult]) -> str:
    """Return the page: what was run, then for each condition a table and plots, then the details."""
    sections = [_section(table, words=True) for table in setup_tables(study, results)]
    tables, details = main_tables(results, study), detail_tables(results)
    for table, group in zip(tables, by_condition(results).values(), strict=True):
        key, baseline = compared_key(group), baseline_of(group, study)
        sections.append(
            _section(table, html.plots([*_seeds(group, key), *_gaps(group, baseline, key), *_curves(group)]))
        )
    titles = [*(title for table in tables for title in table.header), *(table.title for table in details)]
    titles += ["Majority vote"] * any("vote" in title for title in titles)
    terms = {term: text for term, text in TERMS.items() if any(title.startswith(term) for title in titles)}
    parts = [html.lead(_opening(study, results)), *sections, *map(_section, details)]
    return html.page(study.title, [*parts, html.section("Terms", "", html.facts(terms))])
