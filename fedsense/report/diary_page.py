"""diary.html: each wearer's days, for a reader who is no engineer. It has no script, and fits a phone."""

from collections import Counter
from collections.abc import Sequence
from itertools import cycle, groupby

from markupsafe import Markup

from common.store.model_file import Timing
from fedsense.model.answering import UNLIKE_FROM
from fedsense.model.diary.days import NO_DATA, Day
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.recordings.wear import NOT_WORN
from fedsense.report import html
from fedsense.report.wording import counted

# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#332288", "#88ccaa",
    "#882255", "#999933", "#aa4499", "#117733", "#ffaabb", "#774411", "#bbcc33", "#6699cc", "#ee8866",
)  # fmt: skip
PLAIN_COLOURS = {UNKNOWN_LABEL: "#9ca3af", NOT_WORN: "#1f2937", NO_DATA: "#fff"}
MOST_OPEN_DAYS, MOST_WARNINGS_OPEN = 30, 5
STYLE = """
.bar { display: flex; height: 1.7em; border: 1px solid #9ca3af; print-color-adjust: exact; }
.ticks { display: flex; justify-content: space-between; color: #6b7280; font-size: 12px; }
.day { margin: .8em 0; break-inside: avoid; overflow-wrap: anywhere; } .day em { color: #b45309; }
.key { display: flex; flex-wrap: wrap; gap: .1em 1em; position: sticky; top: 0; background: #fff; z-index: 1;
  padding: .3em 0; font-size: 13px; overflow-wrap: anywhere; }
.key i { display: inline-block; width: .9em; height: .9em; margin-right: .3em; border: 1px solid #9ca3af;
  print-color-adjust: exact; }
details details { margin-left: 0; } summary { overflow-wrap: anywhere; }
"""
TERMS = {
    UNKNOWN_LABEL: "The sensor was worn, but the movement was none of the activities that the model was "
    "taught. Some such time still gets the name of a similar activity.",
    NOT_WORN: "The sensor lay still for an hour or more. A shorter time on a table counts as worn, and very "
    "still sleep may count as not worn.",
    NO_DATA: "Nothing was recorded.",
    "Timeline": "It shows the activity that prevails in each short stretch, so a brief bout may not show. "
    "The tables count every bout.",
}


def _colours(labels: Sequence[str]) -> list[str]:
    spare = cycle(COLOURS)
    return [PLAIN_COLOURS.get(label) or next(spare) for label in labels]


def _minutes(days: Sequence[Day]) -> Counter[str]:
    minutes = Counter[str]()
    for day in days:
        minutes.update({total.label: total.minutes for total in day.totals})
    return minutes


def _figure(minutes: float) -> str:
    return f"{minutes:,.0f}" if minutes >= 10 else f"{minutes:.1f}" if minutes else ""


def _duration(hours: float) -> str:
    return f"{hours:.1f} h" if hours >= 1 else f"{60 * hours:.0f} min"


def _timeline(day: Day, valid_hours: float) -> Markup:
    runs = ((label, len(list(run))) for label, run in groupby(day.slots.tolist()))
    bar = Markup("".join(f"<i class=c{label} style=flex:{width}></i>" for label, width in runs))
    remarks = ["too little for a valid day"] * (day.is_dated and not day.is_valid(valid_hours))
    remarks += ["unlike the training data"] * (day.strange_share > UNLIKE_FROM)
    template = Markup(
        '<div class="day"><b>{}</b>: worn for {}{}<div class="bar" role="img" aria-label="Timeline">{}</div>'
        '<div class="ticks">{}</div></div>'
    )
    notes = Markup("").join(map(Markup(", <em>{}</em>").format, remarks))
    return template.format(
        day.date,
        _duration(day.hours_worn),
        notes,
        bar,
        Markup("").join(map(Markup("<span>{}</span>").format, day.ticks)),
    )


def _wearer(
    device: str, days: Sequence[Day], labels: Sequence[str], valid_hours: float, *, is_open: bool
) -> Markup:
    whole, by_day = _minutes(days), [_minutes([day]) for day in days]
    shown = [label for label in labels if whole[label]]
    key = Markup("").join(
        Markup("<span><i class=c{}></i>{}</span>").format(labels.index(n), n) for n in shown
    )
    # Activities run down the table, so that a phone shows their names and scrolls through the days.
    rows = [[label, *(_figure(own[label]) for own in by_day)] for label in shown]
    rows.append(["Hours worn", *(f"{day.hours_worn:.1f}" for day in days)])
    header = ["Minutes", *(day.date[5:] if day.is_dated else day.date.rpartition("/")[2] for day in days)]
    dated = [day for day in days if day.is_dated]
    facts = [f"{counted(len(dated), 'day')}, {sum(day.is_valid(valid_hours) for day in dated)} valid"] * bool(
        dated
    )
    facts += [counted(len(days) - len(dated), "recording")] * (len(days) > len(dated))
    if odd := sum(day.strange_share > UNLIKE_FROM for day in days):
        facts.append(f"{odd} unlike the training data")
    return Markup(
        '<details{}><summary><b>{}</b>: {}</summary><div class="key">{}</div>{}{}</details>'
    ).format(
        " open" * is_open,
        device,
        ", ".join(facts),
        key,
        Markup("\n").join(_timeline(day, valid_hours) for day in days),
        html.table(header, rows),
    )


def _trust(timing: Timing, labels: Sequence[str]) -> Markup:
    title, off = "How far to trust the minutes", timing.minutes_off
    if not (rows := [[label, f"{off[label]:.0%}"] for label in labels if label in off]):
        return html.section(
            title, "This model was not scored by time. `fedsense evaluate` scores it on labelled recordings."
        )
    whom = (
        "people whom the model had not learnt from"
        if timing.wearers_were_new
        else "the people whom the model had learnt from, so expect more on new wearers"
    )
    note = (
        f"When the model was trained, its minutes were compared with the labels of {whom}. This is how far a "
        "person's total was off, on average. 10% means that 60 minutes may really be 54 or 66. Those "
        "labels held "
        "only the taught activities, and a real day has many others, which add to the error."
    )
    return html.section(title, note, html.table(["Activity", "Off by"], rows))


def diary_page(
    days: Sequence[Day], labels: Sequence[str], timing: Timing, valid_hours: float, warnings: Sequence[str]
) -> str:
    """Return the whole page. The days of one wearer follow each other."""
    wearers = {device: list(own) for device, own in groupby(days, lambda day: day.device)}
    hours, unknown = sum(day.hours_worn for day in days), _minutes(days)[UNKNOWN_LABEL] / 60
    lead = (
        f"{counted(len(wearers), 'wearer')} wore a sensor for {_duration(hours)} in all. A model has "
        f"estimated "
        f"what they did from its movement. {unknown / max(hours, 1e-9):.0%} of that time was none of the "
        "activities that it knows."
    )
    if odd := sum(day.strange_share > UNLIKE_FROM for day in days):
        lead += (
            f" {odd:,} of the {len(days):,} timelines are mostly unlike the training data. Check where "
            f"and how the "
            "sensor was worn before you trust those."
        )
    note = f"Choose a wearer to see their days. A day is valid with {valid_hours:g} hours of wear."
    parts = [
        _wearer(device, own, labels, valid_hours, is_open=len(days) <= MOST_OPEN_DAYS or not at)
        for at, (device, own) in enumerate(wearers.items())
    ]
    said = html.bullets(dict.fromkeys(warnings))
    said = (
        html.folded(counted(len(warnings), "warning"), said) if len(warnings) > MOST_WARNINGS_OPEN else said
    )
    return html.page(
        "Activity diary",
        [
            html.lead(lead),
            *[html.section("Warnings", "", said)] * bool(warnings),
            html.section("Wearers", note, *parts),
            _trust(timing, labels),
            html.section("Terms", "", html.facts(TERMS)),
        ],
        STYLE
        + "".join(f".c{at} {{ background: {colour}; }}\n" for at, colour in enumerate(_colours(labels))),
    )
