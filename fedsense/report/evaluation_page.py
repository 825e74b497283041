"""What `fedsense evaluate` found, as tables for the console and as a page."""

from fedsense.inference.evaluating import Evaluation
from fedsense.report import html
from fedsense.report.html import Table, percent
from fedsense.report.wording import counted

CONFUSION_NOTE = "Seconds. A row is the true class, a column the model's answer."
TERMS = {
    "Accuracy": "The share of the labelled time with the right answer. Each moment takes the answer of the "
    "nearest window, so transitions are included. Unknown is wrong.",
    "Recall": "The share of a class's time that the model found.",
    "Precision": "The share of the time given to a class that truly was that class.",
    "Macro F1": "F1 is the harmonic mean of recall and precision. This is its mean over the classes.",
    "Calibration error": "The mean gap between confidence and accuracy, over ten bands of confidence.",
    "No answer": "Labelled time that no whole window covers, such as the end of a recording. It is not "
    "scored.",
}


def figures(found: Evaluation) -> dict[str, str]:
    """Return the overall scores."""
    smoothed = f", smoothed over {found['smooth']:g} s" if found["smooth"] else ""
    shown = {
        "Accuracy": f"{found['accuracy']:.1%} of {found['seconds']:,.0f} s, transitions included{smoothed}",
        "Macro F1": f"{found['macro_f1']:.1%}",
        "Unknown": f"{found['unknown_share']:.1%}",
    }
    if found["calibration_error"] is not None:
        shown["Calibration error"] = f"{100 * found['calibration_error']:.1f} points"
    return shown | {"No answer": f"{found['unanswered_seconds']:,.0f} s"}


def tables(found: Evaluation) -> list[Table]:
    """Return the scores by device, the worst first; by class; and the confusion matrix."""
    scores = found["device_accuracy"]
    by_device = [
        [d, percent(scores[d]), f"{found['device_seconds'][d]:,.0f}"] for d in sorted(scores, key=scores.get)
    ]
    by_class = zip(
        *(found[key] for key in ("classes", "recall", "precision", "f1", "confusion")), strict=True
    )
    classes = [[name, *map(percent, shares), f"{sum(row):,.0f}"] for name, *shares, row in by_class]
    confusion = [
        [name, *(f"{s:,.0f}" for s in row)]
        for name, row in zip(found["classes"], found["confusion"], strict=True)
    ]
    return [
        Table("By device", ["Device", "Accuracy", "Seconds"], by_device),
        Table("By class", ["Class", "Recall", "Precision", "F1", "Seconds"], classes),
        Table("Confusion matrix", ["", *found["answers"]], confusion, CONFUSION_NOTE),
    ]


def evaluation_page(title: str, found: Evaluation) -> str:
    """Return the whole page."""
    scores, (*plain, confusion) = found["device_accuracy"], tables(found)
    lead = (
        f"On {counted(len(scores), 'device')}, the model is right {found['accuracy']:.1%} of the labelled "
        "time."
    )
    if len(scores) > 1:
        lead += f" It does worst on {min(scores, key=scores.get)}, with {min(scores.values()):.1%}."
    rows = [
        [name, *html.shares([round(s) for s in row])]
        for name, row in zip(found["classes"], found["confusion"], strict=True)
    ]
    return html.page(
        title,
        [
            html.lead(lead),
            html.facts(figures(found)),
            *([html.section("Warnings", "", html.bullets(found["warnings"]))] if found["warnings"] else []),
            *(html.section(table.title, table.note, html.table(table.header, table.rows)) for table in plain),
            html.section(confusion.title, confusion.note, html.table(confusion.header, rows)),
            html.section("Terms", "", html.facts(TERMS)),
        ],
    )
