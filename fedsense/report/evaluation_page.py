"""What `fedsense evaluate` found, as tables for the console and as a page."""

from common.names import listing
from fedsense.model.evaluating import Evaluation
from fedsense.report import html
from fedsense.report.html import Table, percent
from fedsense.report.wording import counted

LEAST_SECONDS = 30  # of a device, for it to be called the worst
CONFUSION_NOTE = "Seconds. A row is the true class, a column the model's answer."
TERMS = {
    "Accuracy": "The share of the labelled time with the right answer. Each moment takes the answer of the "
    "nearest window, so transitions are included. Unknown is right only for an activity that was not taught.",
    "Taught time": "The time in activities that the model has a class for.",
    "Other time": "The time in any other labelled activity.",
    "Wearers": "A model does better on people whom it has learnt from. It knows them by their devices' "
    "names.",
    "Recall": "The share of a class's time that the model found.",
    "Precision": "The share of the time given to a class that truly was that class.",
    "Macro F1": "F1 is the harmonic mean of recall and precision. This is its mean over the classes.",
    "Calibration error": "The mean gap between confidence and accuracy, over ten bands of confidence.",
    "No answer": "Labelled time that no whole window covers, such as the end of a recording. It is not "
    "scored.",
}


def _wearers(found: Evaluation) -> str:
    """Say whether the model has learnt from those whom it is scored on.

    They are known by their devices' ids.
    """
    if not (seen := found["trained_on"]):
        return (
            "all new to the model"
            if found["wearers_are_new"]
            else "the model has no record of whether they are new"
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
    lead += {True: " These wearers are new to it.", False: " These wearers are not all new to it.", None: ""}[
        found["wearers_are_new"]
    ]
    enough = {d: own for d, own in scores.items() if found["device_seconds"][d] >= LEAST_SECONDS}
    if len(enough) > 1:
        lead += f" It does worst on {min(enough, key=scores.get)}, with {min(enough.values()):.1%}."
    seconds = [[round(each) for each in row] for row in found["confusion"]]
    matrix = html.matrix(confusion.header, [[name] for name in found["classes"]], seconds)
    return html.page(
        title,
        [
            html.lead(lead),
            html.facts(figures(found)),
            *([html.section("Warnings", "", html.bullets(found["warnings"]))] if found["warnings"] else []),
            *(html.section(table.title, table.note, html.table(table.header, table.rows)) for table in plain),
            html.section(confusion.title, confusion.note, matrix),
            html.section("Terms", "", html.facts(TERMS)),
        ],
    )
