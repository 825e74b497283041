"""Self-contained pages, from the files in `templates`. Whatever is put into one stays text."""

import base64
import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from fedsense.report.wording import counted, rounded_up

MOST_ON_A_PHONE = 6


@dataclass(frozen=True)
class PageTable:
    """Cells that each output format renders in its own way. On a page, a row may end in a list of counts."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _with_code(text: str) -> Markup:
    """Set the product's own commands and keys, which stand between backticks, as code."""
    return Markup(re.sub(r"`([a-z][a-z ._-]*)`", r"<code>\1</code>", str(escape(text))))


def _largest(counts: Sequence[int], names: Sequence[str]) -> list[tuple[int, str]]:
    ranked = sorted(zip(counts, names, strict=True), key=lambda pair: -pair[0])
    return [pair for pair in ranked if pair[0]][:MOST_ON_A_PHONE]


def _odds(epsilon: float) -> str:
    factor = math.exp(min(epsilon, 700))
    return (
        f"{rounded_up(factor)}"
        if factor < 10
        else f"{math.ceil(factor):,}"
        if factor < 1e9
        else f"{factor:.0e}"
    )


def _digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")


def _sha256(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=lambda name: ".html" in (name or ""),
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"code": _with_code, "counted": counted, "number": "{:,}".format}
    environment.filters |= {"odds": _odds, "rounded_up": rounded_up, "sha256": _sha256, "digits": _digits}
    environment.globals["largest"] = _largest
    return environment


def page(template: str, title: str, lead: str, **values: object) -> str:
    return _templates().get_template(f"{template}.html.md").render(title=title, lead=lead, **values)


def text_of(template: str, **values: object) -> str:
    """Return a file of Markdown. A line of the template that ends in a space goes on in the next."""
    return _templates().get_template(f"{template}.md").render(**values).replace(" \n", " ") + "\n"


def score_table(
    classes: Sequence[str],
    answers: Sequence[str],
    counts: Sequence[Sequence[float]],
    unit: str,
    minutes_off: dict[str, float] | None = None,
) -> PageTable:
    """Return a classifier's score, for a run and for `evaluate`. Its first answers are the classes."""
    note = f"{unit}. A row is the true class, a column the model's answer."
    note += " Recall is a row's share of right answers."
    if minutes_off is not None:
        note += " Minutes off is how far a wearer's total was from the truth, on average."
    rows = []
    for number, (name, row) in enumerate(zip(classes, counts, strict=True)):
        off = [] if minutes_off is None else [percent(minutes_off.get(name))]
        rows.append([name, percent(row[number] / sum(row) if sum(row) else None), *off, [*map(round, row)]])
    return PageTable(
        "Confusion matrix", ["", "Recall", *["Minutes off"] * (minutes_off is not None), *answers], rows, note
    )
