"""A run's curves. Each is an image of its own, so that they stack on a phone."""

from collections.abc import Sequence

import numpy as np

from fedsense.report import plots
from fedsense.store.checkpoint import RoundRecord

Curve = list[tuple[int, float]]


def _plot(title: str, curves: dict[str, Curve], least_span: float = 0) -> list[plots.Image]:
    """Return a plot, or nothing if no curve has two points. Without `least_span`, its axis starts at 0."""
    curves = {
        name: points for name, points in curves.items() if len(points) > 1 and any(y for _, y in points)
    }
    if not curves:
        return []
    with plots.figure() as figure:
        axes = figure.subplots()
        for name, points in curves.items():
            axes.plot(
                *zip(*points, strict=True), label=name, marker="o" if len(points) <= 20 else "", markersize=3
            )
        axes.set_title(title)
        axes.legend()
        plots.by_round(axes)
        if least_span:
            axes.set_ylim(plots.percent_limits(axes.get_ylim(), least_span))
        else:
            axes.set_ylim(
                min(axes.get_ylim()[0], 0), 1.1 * max(y for points in curves.values() for _, y in points)
            )
        return [plots.image(figure, f"{title}, by round")]


def curves(history: Sequence[RoundRecord], *, is_classifier: bool) -> list[plots.Image]:
    """Return the plots that have something to show."""
    evaluations = [(record["round"], record.get("evaluation", {})) for record in history]
    scored = [(at, 100 * e["accuracy"]) for at, e in evaluations if "accuracy" in e and "too_little" not in e]
    training = {
        name: [(record["round"], record[name]) for record in history if name in record]
        for name in ("loss", "similarity", "stability")
    }
    traffic = {}
    for key, label in (("bytes_down", "to devices"), ("bytes_up", "from devices")):
        sizes = (
            np.cumsum([record[key] + record.get("evaluation", {}).get(key, 0) for record in history]) / 1e6
        )
        traffic[label] = [(record["round"], size) for record, size in zip(history, sizes, strict=True)]
    return [
        *_plot(
            "Held-out accuracy, %", {"accuracy" if is_classifier else "majority vote": scored}, least_span=20
        ),
        *_plot("Training", training),
        *_plot("Traffic so far, MB", traffic),
    ]
