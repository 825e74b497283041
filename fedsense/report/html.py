"""The pieces of a self-contained page. `Markup.format` escapes whatever is not markup already."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from common.names import listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PLOT_INCHES = 3.75  # 360 pixels, which fit a phone unscaled
COMMAND = re.compile(r"`([a-z][a-z ._-]*)`")
MOST_ON_A_PHONE = 6
BLUE = "37, 99, 235"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2937; background: #fff;
  max-width: 1200px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word; }
h1 { font-size: 1.6em; margin-bottom: .3em; } h2 { font-size: 1.15em; margin: 1.8em 0 .3em; }
p, ul, dl { max-width: 52em; } p { color: #4b5563; margin: .2em 0 .7em; } ul { padding-left: 1.2em; }
.lead { font-size: 1.15em; color: inherit; }
code { background: #f3f4f6; padding: 0 .25em; border-radius: 3px; }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .3em 1.2em; }
dt { font-weight: 600; } dd { margin: 0; overflow-wrap: anywhere; }
summary { cursor: pointer; margin: .5em 0; }
.plots { display: flex; flex-wrap: wrap; gap: 1em; align-items: start; margin-top: 1em; }
.plots img { width: 360px; max-width: 100%; }
/* The shade on the right shows that there is more to scroll to. */
.scroll { overflow-x: auto;
  background: linear-gradient(to left, #fff 2em, #fff0) right / 3em 100% no-repeat local,
  linear-gradient(to left, #0004, #0000) right / .8em 100% no-repeat scroll; }
table { font-size: 14px; border-collapse: separate; border-spacing: 0; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .6em; border-bottom: 1px solid #e5e7eb; text-align: right; vertical-align: top; }
th { border-bottom-color: #9ca3af; vertical-align: bottom; }
.figures td + td { white-space: nowrap; } .words th, .words td { text-align: left; }
.words td:last-child { overflow-wrap: anywhere; }
tr > :first-child { text-align: left; position: sticky; left: 0; background: #fff; padding-left: 0; }
td > span { display: block; width: max-content; max-width: min(20em, 36vw); overflow-wrap: anywhere; }
.narrow { display: none; }
@media (max-width: 520px) { dl { display: block; } dd { margin-bottom: .5em; } body { margin-top: 1em; }
  table { font-size: 13px; } th, td { padding: .25em .45em; }
  .narrow { display: block; } .wide { display: none; } }
"""
# The page needs no script and no network, so the browser is told to allow neither.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


@dataclass(frozen=True)
class Table:
    """Text that each output format renders in its own way."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def page(title: str, parts: Iterable[Markup], style: str = "") -> str:
    """Return a whole page."""
    template = Markup(
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="{}"><title>{}</title><style>{}</style></head>\n'
        "<body><h1>{}</h1>\n{}\n</body></html>\n"
    )
    return str(template.format(POLICY, title, Markup(STYLE + style), title, Markup("\n").join(parts)))


def _with_commands(text: str) -> Markup:
    """Set the product's own commands and keys, which stand between backticks, as code."""
    parts = COMMAND.split(text)
    return Markup("").join(Markup("<code>{}</code>").format(p) if at % 2 else p for at, p in enumerate(parts))


def lead(text: str) -> Markup:
    """Return the sentences that open a page."""
    return Markup('<p class="lead">{}</p>').format(_with_commands(text))


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(_with_commands(text)) if text else Markup()


def section(title: str, note: str, *parts: Markup) -> Markup:
    """Return a heading, a line of explanation, and the parts."""
    return Markup("<h2>{}</h2>{}{}").format(title, paragraph(note), Markup("\n").join(parts))


def facts(values: Mapping[str, object]) -> Markup:
    """Return a list of names, each with its value."""
    return Markup("<dl>{}</dl>").format(
        Markup("\n").join(Markup("<dt>{}</dt><dd>{}</dd>").format(*item) for item in values.items())
    )


def bullets(texts: Iterable[str]) -> Markup:
    return Markup("<ul>{}</ul>").format(Markup("\n").join(map(Markup("<li>{}</li>").format, texts)))


def folded(title: str, part: Markup) -> Markup:
    """Return a part that shows when its title is clicked."""
    return Markup("<details><summary>{}</summary>{}</details>").format(title, part)


def plots(images: Sequence[Markup]) -> Markup:
    """Return images side by side, as far as they fit."""
    return Markup('<div class="plots">{}</div>').format(Markup("").join(images)) if images else Markup()


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def shares(counts: Sequence[int]) -> list[Markup]:
    """Return table cells whose backgrounds deepen with their share of the counts."""
    cell, total = Markup('<td style="background: rgba({}, {:.2f})">{}</td>'), max(sum(counts), 1)
    return [cell.format(BLUE, 0.6 * count / total, f"{count:,}" if count else "") for count in counts]


def table(header: Sequence[object], rows: Iterable[Sequence[object]], *, words: bool = False) -> Markup:
    """Return a table. A cell is text, or comes from `shares`. With `words`, it is aligned for prose."""

    def line(first: object, *rest: object) -> Markup:
        cells = (cell if isinstance(cell, Markup) else Markup("<td>{}</td>").format(cell) for cell in rest)
        return Markup("<tr><td><span>{}</span></td>{}</tr>").format(first, Markup("").join(cells))

    head = Markup("").join(Markup("<th>{}</th>").format(name) for name in header)
    template = Markup(
        '<div class="scroll"><table class="{}"><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>'
    )
    return template.format(
        "words" if words else "figures", head, Markup("\n").join(line(*row) for row in rows)
    )


def matrix(
    header: Sequence[str], rows: Sequence[Sequence[object]], counts: Sequence[Sequence[int]]
) -> Markup:
    """Return a table whose last columns are `counts`.

    A phone has no room for those, and lists the largest.
    """
    first = len(header) - len(counts[0])

    def largest(own: Sequence[int]) -> str:
        ranked = sorted(zip(own, header[first:], strict=True), key=lambda pair: -pair[0])
        return listing((f"{name} {count:,}" for count, name in ranked if count), MOST_ON_A_PHONE)

    pairs = list(zip(rows, counts, strict=True))
    wide = table(header, [[*row, *shares(own)] for row, own in pairs])
    narrow = table([*header[:first], "Most often"], [[*row, largest(own)] for row, own in pairs], words=True)
    return Markup('<div class="wide">{}</div><div class="narrow">{}</div>').format(wide, narrow)


def by_round(axes: "Axes") -> None:
    """Make the horizontal axis one of whole rounds."""
    from matplotlib.ticker import MaxNLocator

    axes.set_xlabel("Round")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def percent_limits(limits: tuple[float, float], least_span: float) -> tuple[float, float]:
    """Widen an axis of percentages, so that noise does not look like a change."""
    span = max(limits[1] - limits[0], least_span)
    low = max(min((limits[0] + limits[1] - span) / 2, 101 - span), -1)
    return low, min(low + span, 101)


@contextmanager
def figure(height: float = 2.6) -> Iterator["Figure"]:
    """Yield a figure in the pages' style. In it, a name with dollar signs is not read as a formula."""
    import matplotlib
    from matplotlib.figure import Figure

    style: dict[Any, Any] = {
        "text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "fedsense", "font.size": 9,
        "axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.color": "#e5e7eb",
        "axes.axisbelow": True, "legend.frameon": False,
    }  # fmt: skip
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        yield Figure((PLOT_INCHES, height), layout="constrained")


def image(drawing: "Figure", description: str) -> Markup:
    """Return a figure as an embedded image. Call it inside the `figure` block."""
    svg = io.BytesIO()
    drawing.savefig(svg, format="svg", metadata={"Date": None})
    source = base64.b64encode(svg.getvalue()).decode()
    return Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(description, source)
