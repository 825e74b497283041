"""A run's report.html, built from its summary and metrics alone."""

from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from common.store.atomic import write_atomically
from common.store.checkpoint import RoundRecord
from common.store.run_folder import RunFolder, Summary
from fedsense.progress import headline_figures
from fedsense.report import html

MAX_ROWS = 200


def _curves(history: Sequence[RoundRecord]) -> Markup:
    from matplotlib.ticker import MaxNLocator

    scored = [
        (r["round"], r["evaluation"]["accuracy"]) for r in history if "accuracy" in r.get("evaluation", {})
    ]
    rounds = [record["round"] for record in history]
    with html.figure(10.4, 2.7) as figure:
        *learning, traffic = panels = figure.subplots(1, 3 if scored else 2)
        if scored:
            learning[0].plot(
                [r for r, _ in scored], [100 * accuracy for _, accuracy in scored], marker="o", markersize=4
            )
            learning[0].set_title("Held-out accuracy %")
        for name in ("loss", "similarity", "stability"):
            if name in history[0]:
                learning[-1].plot(rounds, [record[name] for record in history], label=name)
        learning[-1].set_title("Training")
        learning[-1].legend()
        for key, label in (("bytes_down", "to devices"), ("bytes_up", "from devices")):
            sizes = [record[key] + record.get("evaluation", {}).get(key, 0) for record in history]
            traffic.plot(rounds, np.cumsum(sizes) / 1e6, label=label)
        traffic.set_title("Traffic so far, MB")
        traffic.legend()
        for panel in panels:
            panel.set_xlabel("Round")
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        return html.section(
            "Learning and traffic", "", html.image(figure, "Learning curve and traffic by round")
        )


def _shares(counts: Sequence[int]) -> list[Markup]:
    return [html.shaded(f"{count:,}" if count else "", count / max(sum(counts), 1)) for count in counts]


def _confusion(summary: Summary) -> Markup:
    rows = [
        [name, *_shares(counts), "" if recall is None else f"{recall:.1%}"]
        for name, counts, recall in zip(
            summary["classes"], summary["confusion"], summary["recall"], strict=True
        )
    ]
    note = "Held-out samples. A row is the true class, a column the model's answer."
    return html.section("Confusion matrix", note, html.table(["", *summary["classes"], "Recall"], rows))


def _clusters(summary: Summary) -> Markup:
    make_up = list(zip(*summary.get("confusion", ()), strict=True))
    described = summary.get("clusters", [])
    rows = []
    for number in range(max(len(described), len(make_up))):
        row: list[object] = [f"cluster-{number}"]
        if described:
            cluster = described[number]
            row += [cluster["name"] or "", f"{cluster['size']:,}", cluster["devices"]]
        rows.append(row + (_shares(make_up[number]) if make_up else []))
    header = [
        "",
        *(["Name", "Samples", "Devices"] if described else []),
        *(summary["classes"] if make_up else []),
    ]
    note = (
        "Each cluster's training samples and the devices that hold some; "
        "then its held-out samples by class, if labelled."
    )
    return html.section("Cluster make-up", note, html.table(header, rows))


def _devices(summary: Summary) -> Markup:
    devices = list(summary["devices"].items())
    rows = [
        [name, f"{device['train']:,}", f"{device['held_out']:,}",
         *_shares([*device["class_counts"], device["train"] - sum(device["class_counts"])])]
        for name, device in devices[:MAX_ROWS]
    ]  # fmt: skip
    note = "Training samples by class." + (
        f" The first {MAX_ROWS} of {len(devices)} devices." if len(devices) > MAX_ROWS else ""
    )
    header = ["Device", "Training", "Held out", *summary["classes"], "No label"]
    return html.section("The devices' label mix", note, html.table(header, rows))


def _absences(history: Sequence[RoundRecord]) -> Markup:
    missed: dict[tuple[str, str], list[int]] = {}
    for record in history:
        for absence in (record.get("evaluation", {}).get("absent", {}) | record["absent"]).items():
            missed.setdefault(absence, []).append(record["round"])
    if not missed:
        return html.section("Who missed which round", "Every device answered whenever it was asked.")
    rows = [[device, ", ".join(map(str, rounds)), reason] for (device, reason), rounds in missed.items()]
    return html.section(
        "Who missed which round", "", html.table(["Device", "Rounds", "Why"], rows, words=True)
    )


def write_report(folder: RunFolder) -> None:
    """Write the report of a run, finished or not."""
    summary, history = folder.read_summary(), folder.read_metrics()
    status = f"{summary['status']} after {summary['rounds']} rounds" + (
        f": {summary['error']}" if "error" in summary else ""
    )
    facts = {"Status": status, **headline_figures(summary), "Seed": summary["seed"]}
    parts = [html.table([], facts.items(), words=True)]
    if history:
        parts.append(_curves(history))
    if summary.get("supervised") and "confusion" in summary:
        parts.append(_confusion(summary))
    elif "confusion" in summary or "clusters" in summary:
        parts.append(_clusters(summary))
    if "devices" in summary:
        parts += [_devices(summary), _absences(history)]
    versions = ", ".join(f"{package} {version}" for package, version in summary["versions"].items())
    parts.append(html.section("Versions", versions))
    title = f"{summary['strategy']} ({summary['preset']}) on {summary['dataset']}"
    write_atomically(folder.report, html.page(title, parts))
