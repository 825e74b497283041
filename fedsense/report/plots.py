"""Figures in the pages' style, as images to embed."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PLOT_INCHES = 3.75  # 360 pixels, which fit a phone unscaled


class Image(NamedTuple):
    description: str
    base64: str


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


def image(drawing: "Figure", description: str) -> Image:
    """Return a figure as an embedded image. Call it inside the `figure` block."""
    svg = io.BytesIO()
    drawing.savefig(svg, format="svg", metadata={"Date": None})
    return Image(description, base64.b64encode(svg.getvalue()).decode())
