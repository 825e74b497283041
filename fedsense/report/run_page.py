"""A run's report.html, built from its summary and metrics, and from any names given since."""

from collections.abc import Sequence

from markupsafe import Markup

from common.store.atomic import write_atomically
from fedsense.report import html
from fedsense.report.privacy_section import privacy_sections
from fedsense.report.run_plots import curves
from fedsense.report.wording import counted, device_scores, headline_figures, opening, weak_devices
from fedsense.store.checkpoint import RoundRecord
from fedsense.store.run_folder import RunFolder, Summary

FIRST_ROWS, MAX_ROWS = 12, 1000
TERMS = {
    "Accuracy": "The share of held-out samples, which training never saw, that the saved model answers "
    "rightly. For a classifier it takes the best guess, also where prediction would say unknown. For "
    "clusters it takes each one's name from the training labels, and unknown is wrong.",
    "Clean windows": "The share of right guesses on single windows that lie within one activity.",
    "Last rounds": "The mean accuracy of the last rounds' models, which is how FedREPA's paper scores a run.",
    "Majority vote": "Each cluster takes its commonest held-out label. No user has those labels, so it "
    "flatters.",
    "Clustering": "How well clusters match classes one to one (Hungarian), and two measures of agreement "
    "from 0 to 1 (NMI and ARI).",
    "Worst device": "The lowest accuracy of a device on its own held-out samples, if it has enough to "
    "judge by. In a simulated split, those are its share of the test set: whole people if the split is by "
    "person, and else a random share.",
    "Worst label mix": "The shared model's accuracy under the least favourable client's mix of classes. It "
    "is the paper's worst-client accuracy, and says nothing of any one wearer.",
    "Own label mix": "The mean, over the clients, of a client's own model's accuracy under its own mix of "
    "classes.",
    "Suspect devices": "Their data differs from the other devices' in a way that suggests a fault. They "
    "took part.",
    "Stability": "How little the clusters moved in the last round; 1 is not at all.",
    "Traffic": "The arrays that built the model, summed over all devices.",
}
BY_TIME = {
    "Accuracy": "The share of the labelled time that gets the right answer from fedsense diary or predict "
    "--merge, changes of activity included. Unknown is wrong. With folds, each part of the data was "
    "scored by a "
    "model of the other parts, and the saved model has learnt from all of them."
}
SECONDS_NOTE = (
    "Seconds. A row is the true class, a column the model's answer. Recall is a row's share of right "
    "answers. "
    "Minutes off is how far a wearer's total was from the truth, on average."
)
WITHOUT_TRANSITIONS = (
    "Only windows that lie within one activity were scored, and none across a transition. `fedsense "
    "evaluate` scores all the time, transitions included, and usually gives less."
)


def _attention(summary: Summary) -> list[Markup]:
    causes = {device: [f"Suspect: {cause}."] for device, cause in summary.get("suspect_devices", {}).items()}
    for device in [] if summary.get("partition") else weak_devices(summary):
        causes.setdefault(device, []).append(f"It scores only {summary['device_accuracy'][device]:.0%}.")
    for device, rounds in summary.get("missed_rounds", {}).items():
        causes.setdefault(device, []).append(f"It missed {len(rounds)} of {summary['rounds']} rounds.")
    rows, parts = [[device, " ".join(texts)] for device, texts in causes.items()], []
    if rows:
        parts.append(
            html.section("Devices that need attention", "", *_folded(["Device", "Why"], rows, words=True))
        )
    if warnings := summary.get("warnings"):
        parts.append(html.section("Warnings", "", html.bullets(warnings)))
    return parts


def _folded(header: Sequence[str], rows: Sequence[Sequence[object]], *, words: bool = False) -> list[Markup]:
    """Return a table. Of a long one, all but the first rows are folded away."""
    if len(rows) <= 2 * FIRST_ROWS:
        return [html.table(header, rows, words=words)]
    rest = rows[FIRST_ROWS:MAX_ROWS]
    title = f"{len(rest):,} more" + (f", of {len(rows):,} in summary.json" if len(rows) > MAX_ROWS else "")
    return [
        html.table(header, rows[:FIRST_ROWS], words=words),
        html.folded(title, html.table(header, rest, words=words)),
    ]


def _confusion(summary: Summary) -> Markup:
    if seconds := summary.get("confusion_seconds"):
        off, classes = summary["minutes_off"], summary["classes"]
        cells = [
            [name, html.percent(row[at] / sum(row) if sum(row) else None), html.percent(off.get(name))]
            for at, (name, row) in enumerate(zip(classes, seconds, strict=True))
        ]
        table = html.matrix(
            ["", "Recall", "Minutes off", *classes, "unknown"], cells, [[*map(round, row)] for row in seconds]
        )
        return html.section("Confusion matrix", SECONDS_NOTE, table)
    rows = [
        [name, html.percent(own)] for name, own in zip(summary["classes"], summary["recall"], strict=True)
    ]
    note = (
        "Held-out samples. A row is the true class, a column the model's answer. Recall is a row's share of "
        "right answers."
    )
    return html.section(
        "Confusion matrix", note, html.matrix(["", "Recall", *summary["classes"]], rows, summary["confusion"])
    )


def _clusters(summary: Summary, names: Sequence[str | None]) -> Markup:
    make_up, described = list(zip(*summary.get("confusion", ()), strict=True)), summary.get("clusters", [])
    names = names or [cluster["name"] for cluster in described]
    rows = []
    for number in range(max(len(described), len(make_up), len(names))):
        row: list[object] = [f"cluster-{number}", *([names[number] or ""] if any(names) else [])]
        if described:
            row += [f"{described[number]['size']:,}", described[number]["devices"] or ""]
        rows.append(row)
    header = [
        "",
        *["Name"] * any(names),
        *["Samples", "Devices"] * bool(described),
        *summary["classes"] * bool(make_up),
    ]
    note = "Each cluster's training samples and the devices that hold some" + (
        "; then its held-out samples by class." if make_up else "."
    )
    table = html.matrix(header, rows, make_up) if make_up else html.table(header, rows)
    return html.section("Cluster make-up", note, table)


def _devices(summary: Summary) -> Markup:
    scores = {} if summary.get("too_little") else summary.get("device_accuracy", {})
    suspects, missed = summary.get("suspect_devices", {}), summary.get("missed_rounds", {})
    judged = device_scores(summary)
    order = sorted(summary["devices"], key=lambda d: (d not in suspects, d not in missed, judged.get(d, 2)))
    rows = []
    for name in order:
        device, counts = summary["devices"][name], summary["devices"][name]["class_counts"]
        mix = html.shares([*counts, device["train"] - sum(counts)]) if counts else []
        own = [html.percent(scores.get(name))] if scores else []
        rows.append([name, *own, f"{device['train']:,}", f"{device['held_out']:,}", *mix])
    classes = [*summary["classes"], "No label"] if summary["classes"] else []
    note = "Those that need attention come first." + (
        " On the right are their training samples by class." if classes else ""
    )
    return html.section(
        "Devices",
        note,
        *_folded(["Device", *["Accuracy"] * bool(scores), "Training", "Held out", *classes], rows),
    )


def _reported(summary: Summary) -> list[Markup]:
    rows = [[device, html.percent(own)] for device, own in summary.get("device_accuracy", {}).items()]
    note = "As each device scored itself, to the nearest 5 points. Its label mix stayed on that device."
    return [html.section("Devices", note, *_folded(["Device", "Accuracy"], rows))] * bool(rows)


def _absences(history: Sequence[RoundRecord]) -> list[Markup]:
    missed: dict[tuple[str, str], list[int]] = {}
    for record in history:
        for absence in (record.get("evaluation", {}).get("absent", {}) | record["absent"]).items():
            missed.setdefault(absence, []).append(record["round"])
    rows = [[device, ", ".join(map(str, rounds)), reason] for (device, reason), rounds in missed.items()]
    return [
        html.section("Who missed which round", "", *_folded(["Device", "Rounds", "Why"], rows, words=True))
    ] * bool(rows)


def write_report(folder: RunFolder) -> None:
    """Write the report of a run, finished or not."""
    summary, history = folder.read_summary(), folder.read_metrics()
    named_model, names = folder.read_names()
    status = f"{summary['status']} after {counted(summary['rounds'], 'round')}" + (
        f": {summary['error']}" if "error" in summary else ""
    )
    figures = headline_figures(summary)
    parts = [
        html.lead(opening(summary, named_model, names)),
        html.facts(figures | {"Status": status, "Seed": summary["seed"]}),
    ]
    if (
        "confusion" in summary
        and summary.get("samples", "windows") == "windows"
        and "seconds_scored" not in summary
    ):
        parts.append(html.paragraph(WITHOUT_TRANSITIONS))
    parts += [*_attention(summary), *curves(history, is_classifier=summary.get("supervised", True))]
    if summary.get("supervised"):
        parts += [_confusion(summary)] if "confusion" in summary else []
    elif "confusion" in summary or "clusters" in summary or names:
        parts.append(_clusters(summary, names))
    if "Privacy" in figures:
        parts += [*_reported(summary), *_absences(history)]
    elif "devices" in summary:
        parts += [_devices(summary), *_absences(history)]
    parts += privacy_sections(summary)
    if summary.get("contributors"):
        earlier = ", in this run or in those that it continues" if summary.get("is_continued") else ""
        note = f"The model has learnt from these devices{earlier}."
        parts.append(html.section("Contributors", note, html.paragraph(", ".join(summary["contributors"]))))
    terms = TERMS | (BY_TIME if "seconds_scored" in summary else {})
    parts.append(
        html.section("Terms", "", html.facts({term: terms[term] for term in figures if term in terms}))
    )
    parts.append(
        html.section(
            "Versions", ", ".join(f"{name} {number}" for name, number in summary["versions"].items())
        )
    )
    title = f"{summary['strategy']} ({summary['preset']}) on {summary['dataset']}"
    write_atomically(folder.report, html.page(title, parts))
