"""The pieces of a self-contained page. `Markup.format` escapes whatever is not markup already."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE = "37, 99, 235"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2937; background: #fff;
  max-width: 1000px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.6em; margin-bottom: .2em; } h2 { font-size: 1.15em; margin: 1.8em 0 .3em; }
p { color: #4b5563; margin: .2em 0 .7em; } img { max-width: 100%; margin-top: 1em; }
.figures td { white-space: nowrap; }
.scroll { overflow: auto; max-height: 42em; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .7em; border-bottom: 1px solid #e5e7eb; text-align: right; }
thead th { position: sticky; top: 0; background: #fff; border-bottom-color: #9ca3af; }
tr > :first-child, .words th, .words td { text-align: left; }
"""
# The page needs no script and no network, so the browser is told to allow neither.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def page(title: str, parts: Iterable[Markup]) -> str:
    """Return a whole page."""
    template = Markup(
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="{}"><title>{}</title><style>{}</style></head>\n'
        "<body><h1>{}</h1>\n{}\n</body></html>\n"
    )
    return str(template.format(POLICY, title, Markup(STYLE), title, Markup("\n").join(parts)))


def section(title: str, note: str, *parts: Markup) -> Markup:
    """Return a heading, a line of explanation, and the parts."""
    return Markup("<h2>{}</h2><p>{}</p>{}").format(title, note, Markup("\n").join(parts))


def shaded(text: object, share: float) -> Markup:
    """Return a table cell whose background deepens with `share`, from 0 to 1."""
    return Markup('<td style="background: rgba({}, {:.2f})">{}</td>').format(BLUE, 0.6 * share, text)


def table(header: Sequence[object], rows: Iterable[Sequence[object]], *, words: bool = False) -> Markup:
    """Return a table. A cell is text, or the result of `shaded`. With `words`, it is aligned for prose."""

    def cell(value: object) -> Markup:
        return value if isinstance(value, Markup) else Markup("<td>{}</td>").format(value)

    head = Markup("").join(Markup("<th>{}</th>").format(name) for name in header)
    body = Markup("\n").join(Markup("<tr>{}</tr>").format(Markup("").join(map(cell, row))) for row in rows)
    template = Markup(
        '<div class="scroll"><table class="{}"><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>'
    )
    return template.format("words" if words else "figures", head, body)


@contextmanager
def figure(width: float, height: float) -> Iterator["Figure"]:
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
        yield Figure((width, height), layout="constrained")


def image(drawing: "Figure", description: str) -> Markup:
    """Return a figure as an embedded image. Call it inside the `figure` block."""
    svg = io.BytesIO()
    drawing.savefig(svg, format="svg", metadata={"Date": None})
    source = base64.b64encode(svg.getvalue()).decode()
    return Markup('<img alt="{}" src="data:image/svg+xml;base64,{}">').format(description, source)
