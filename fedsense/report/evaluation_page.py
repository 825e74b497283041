"""What `fedsense evaluate` found, as tables for the console and as a page."""

from dataclasses import replace

from common.names import listing
from fedsense.model.evaluating import Evaluation
from fedsense.report.pages import PageTable, page, percent, score_table
from fedsense.report.wording import counted

LEAST_SECONDS = 30  # of a device, for it to be called the worst


def _wearers(found: Evaluation) -> str:
    """Say whether the model has learnt from those whom it is scored on."""
    seen = found["trained_on"]
    if not seen:
        return (
            "all new to the model"
            if found["wearers_are_new"]
            else "not known whether they are new to the model"
        )
    text = f"not new: the model has learnt from {listing(seen)}, so new people will score lower"
    fresh = found["new_wearers_accuracy"]
    return text if fresh is None else f"{text}. On the others it is right {fresh:.1%} of the time"


def figures(found: Evaluation) -> dict[str, str]:
    """Return the overall scores."""
    smoothed = f", smoothed over {found['smooth']:g} s" if found["smooth"] else ""
    shown = {
        "Accuracy": f"{found['accuracy']:.1%} of {found['seconds']:,.0f} s, transitions included{smoothed}",
        "Wearers": _wearers(found),
        "Macro F1": f"{found['macro_f1']:.1%}",
        "Unknown": f"{found['unknown_share']:.1%}",
    }
    if found["other_seconds"]:
        if found["taught_accuracy"] is not None:
            shown["Taught time"] = f"{found['taught_accuracy']:.1%} right"
        shown["Other time"] = (
            f"{found['other_unknown_share']:.1%} of {found['other_seconds']:,.0f} s is unknown"
        )
    if found["calibration_error"] is not None:
        shown["Calibration error"] = f"{100 * found['calibration_error']:.1f} points"
    return shown | {"No answer": f"{found['unanswered_seconds']:,.0f} s"}


def tables(found: Evaluation) -> list[PageTable]:
    """Return the scores by device, the worst first; by class; and the confusion matrix."""
    scores = found["device_accuracy"]
    by_device = [
        [d, percent(scores[d]), f"{found['device_seconds'][d]:,.0f}"] for d in sorted(scores, key=scores.get)
    ]
    by_class = zip(
        *(found[key] for key in ("classes", "recall", "precision", "f1", "confusion")), strict=True
    )
    classes = [[name, *map(percent, shares), f"{sum(row):,.0f}"] for name, *shares, row in by_class]
    matrix = _matrix(found)
    who = "participant" if any("/" in name for name in scores) else "device"
    confusion = [
        [name, *(f"{s:,.0f}" for s in row)]
        for name, row in zip(found["classes"], found["confusion"], strict=True)
    ]
    return [
        PageTable(f"By {who}", [who.title(), "Accuracy", "Seconds"], by_device),
        PageTable("By class", ["Class", "Recall", "Precision", "F1", "Seconds"], classes),
        PageTable(matrix.title, ["", *found["answers"]], confusion, matrix.note.partition(" Recall")[0]),
    ]


def _matrix(found: Evaluation) -> PageTable:
    table = score_table(found["classes"], found["answers"], found["confusion"], "Seconds")
    # For an activity that was not taught, unknown is right.
    rows = [
        [row[0], percent(recall), row[-1]] for row, recall in zip(table.rows, found["recall"], strict=True)
    ]
    return replace(table, rows=rows)


def evaluation_page(title: str, found: Evaluation) -> str:
    """Return the whole page."""
    scores = found["device_accuracy"]
    people, classes, _ = tables(found)
    whom = counted(len(scores), "wearer")
    lead = f"On {whom}, the model is right {found['accuracy']:.1%} of the labelled time."
    if found["wearers_are_new"] is not None:
        subject, negation = ("These wearers are", "not all ") if len(scores) > 1 else ("They are", "not ")
        lead += f" {subject} {'' if found['wearers_are_new'] else negation}new to it."
    enough = {d: own for d, own in scores.items() if found["device_seconds"][d] >= LEAST_SECONDS}
    if len(enough) > 1:
        lead += f" It does worst on {min(enough, key=scores.get)}, with {min(enough.values()):.1%}."
    return page(
        "evaluation",
        title,
        lead,
        figures=figures(found),
        warnings=found["warnings"],
        people=people,
        classes=classes,
        confusion=_matrix(found),
    )
