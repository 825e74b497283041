"""A run's report.html, built from its summary and metrics, and from any names given since."""

from collections.abc import Sequence

from common.store.atomic import write_atomically
from common.store.model_file import StoredModel
from fedsense.report.pages import PageTable, page, percent, score_table
from fedsense.report.run_plots import curves
from fedsense.report.wording import counted, device_scores, headline_figures, opening, title_of, weak_devices
from fedsense.store.checkpoint import RoundRecord
from fedsense.store.run_folder import RunFolder, Summary


def _attention(summary: Summary) -> PageTable:
    causes = {device: [f"Suspect: {cause}."] for device, cause in summary.get("suspect_devices", {}).items()}
    for device in [] if summary.get("partition") else weak_devices(summary):
        causes.setdefault(device, []).append(f"It scores only {summary['device_accuracy'][device]:.0%}.")
    for device, rounds in summary.get("missed_rounds", {}).items():
        causes.setdefault(device, []).append(f"It missed {len(rounds)} of {summary['rounds']} rounds.")
    rows = [[device, " ".join(texts)] for device, texts in causes.items()]
    return PageTable("Devices that need attention", ["Device", "Why"], rows)


def _confusion(summary: Summary) -> PageTable:
    classes = summary["classes"]
    if "confusion_seconds" in summary:
        return score_table(
            classes, [*classes, "unknown"], summary["confusion_seconds"], "Seconds", summary["minutes_off"]
        )
    return score_table(classes, classes, summary["confusion"], "Held-out samples")


def _clusters(summary: Summary, names: Sequence[str | None]) -> PageTable:
    make_up = list(zip(*summary.get("confusion", ()), strict=True))
    described = summary.get("clusters", [])
    names = names or [cluster["name"] for cluster in described]
    rows = []
    for number in range(max(len(described), len(make_up), len(names))):
        row: list[object] = [f"cluster-{number}", *([names[number] or ""] if any(names) else [])]
        if described:
            row += [f"{described[number]['size']:,}", described[number]["devices"] or ""]
        rows.append([*row, make_up[number]] if make_up else row)
    header = ["", *["Name"] * any(names), *["Samples", "People"] * bool(described)]
    note = "Each cluster's training samples, and how many people have some"
    if not make_up:
        return PageTable("Cluster make-up", header, rows, f"{note}.")
    return PageTable(
        "Cluster make-up", header + summary["classes"], rows, f"{note}; then its held-out samples by class."
    )


def _devices(summary: Summary) -> PageTable:
    devices = {name: own for name, own in summary.get("devices", {}).items() if own}
    scores = {} if summary.get("too_little") else device_scores(summary)
    suspects = summary.get("suspect_devices", {})
    missed = summary.get("missed_rounds", {})
    rows = []
    for name in sorted(devices, key=lambda d: (d not in suspects, d not in missed, scores.get(d, 2))):
        device = devices[name]
        counts = device["class_counts"]
        mix = [[*counts, device["train"] - sum(counts)]] if counts else []
        own = [percent(scores.get(name))] if scores else []
        rows.append([name, *own, f"{device['train']:,}", f"{device['held_out']:,}", *mix])
    classes = [*summary["classes"], "No label"] if summary.get("classes") else []
    notes = ["Those that need attention come first."] * bool(suspects or missed or scores)
    notes += ["One with few held-out samples has no accuracy."] * (0 < len(scores) < len(devices))
    notes += ["On the right are their training samples by class."] * bool(classes)
    header = ["Device", *["Accuracy"] * bool(scores), "Training", "Held out", *classes]
    return PageTable("Devices", header, rows, " ".join(notes))


def _absences(history: Sequence[RoundRecord]) -> PageTable:
    missed: dict[tuple[str, str], list[int]] = {}
    for record in history:
        for absence in (record.get("evaluation", {}).get("absent", {}) | record["absent"]).items():
            missed.setdefault(absence, []).append(record["round"])
    rows = [[device, ", ".join(map(str, rounds)), reason] for (device, reason), rounds in missed.items()]
    return PageTable("Who missed which round", ["Device", "Rounds", "Why"], rows)


def _renamed(summary: Summary, names: Sequence[str | None]) -> Summary:
    """Take out the scores that were those of other names."""
    if not names or list(names) == [cluster["name"] for cluster in summary.get("clusters", ())]:
        return summary
    stale = ("named_accuracy", "named_recall", "seconds_scored", "confusion_seconds", "accuracy_counts")
    return {key: summary[key] for key in summary.keys() - stale} | {"device_accuracy": {}, "is_renamed": True}


def write_report(folder: RunFolder) -> None:
    """Write the report of a run, finished or not."""
    summary = folder.read_summary()
    history = folder.read_metrics()
    named_model, names = folder.read_names()
    summary = _renamed(summary, names)
    has_classifier = bool(
        named_model and named_model.exists() and StoredModel.load(named_model).is_classifier
    )
    status = f"{summary['status']} after {counted(summary['rounds'], 'round')}"
    status += f": {summary['error']}" if "error" in summary else ""
    is_classifier = summary.get("supervised", True)
    counts = clusters = None
    if "confusion" in summary:
        counts = _confusion(summary) if is_classifier else _clusters(summary, names)
    elif not is_classifier:
        clusters = _clusters(summary, names)
    text = page(
        "run",
        title_of(summary),
        opening(summary, named_model, names, has_classifier=has_classifier),
        summary=summary,
        figures=headline_figures(summary) | {"Status": status, "Seed": summary["seed"]},
        attention=_attention(summary),
        curves=curves(history, is_classifier=is_classifier),
        counts=counts,
        clusters=clusters,
        devices=_devices(summary),
        absences=_absences(history),
    )
    write_atomically(folder.report, text)
