"""A run's events in words, and on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from common.names import listing
from common.store.run_folder import Summary
from fedsense.runtime.events import Event, explain

if TYPE_CHECKING:
    from rich.progress import Progress


def describe(event: Event) -> str:
    """Return an event as plain text."""
    match event["event"]:
        case "start":
            settings = event["settings"]
            resumed = f", resuming after round {event['done']}" if event["done"] else ""
            return (
                f"{settings['strategy']} ({settings['preset']}) on {settings['dataset']}: {event['devices']} "
                f"devices, {event['samples']:,} training samples, {settings['num-rounds']} rounds{resumed}"
            )
        case "round":
            return _round_line(event["record"])
        case "finished":
            return closing_summary(event["summary"])
        case "failed":
            return f"Error: {event['text']}"
    return str(event["text"])


def _round_line(record: dict[str, Any]) -> str:
    evaluation = record.get("evaluation", {})
    parts = [f"round {record['round']:>3}", f"{record['devices']} devices"]
    parts += [f"{name} {record[name]:.3f}" for name in ("loss", "similarity", "stability") if name in record]
    if "accuracy" in evaluation:
        parts.append(f"accuracy {evaluation['accuracy']:.1%}")
    if absent := evaluation.get("absent", {}) | record["absent"]:
        parts.append(f"without {explain(absent)}")
    return "  ".join(parts)


def headline_figures(summary: Summary) -> dict[str, str]:
    """Return what a reader should see first of a run."""
    figures = {
        "Accuracy": "not measured: no held-out labels" if summary["status"] == "finished" else "not final"
    }
    if summary["accuracy"] is not None:
        figures["Accuracy"] = (
            f"{summary['accuracy']:.1%} ({summary['protocol']}, {summary['evaluated']:,} samples)"
        )
    if "nmi" in summary:
        figures["Clustering"] = (
            f"Hungarian {summary['hungarian_accuracy']:.1%}, "
            f"NMI {summary['nmi']:.3f}, ARI {summary['ari']:.3f}"
        )
    for title, key in (("By cluster names", "named_accuracy"), ("Worst client", "worst_client_accuracy")):
        if key in summary:
            figures[title] = f"{summary[key]:.1%}"
    if sizes := [cluster["size"] for cluster in summary.get("clusters", []) if cluster["size"]]:
        figures["Clusters"] = f"{len(sizes)} in use, of {min(sizes):,} to {max(sizes):,} samples"
    if summary.get("stability") is not None:
        figures["Stability"] = f"{summary['stability']:.4f} (the clusters' cosine with the round before)"
    figures["Traffic"] = f"{summary['bytes_up'] / 1e6:.2f} MB up, {summary['bytes_down'] / 1e6:.2f} MB down"
    if "installed_on" in summary:
        figures["Model is on"] = listing(summary["installed_on"]) or "no device"
    if missed := summary.get("missed_rounds"):
        figures["Missed rounds"] = ", ".join(f"{device} ({len(rounds)})" for device, rounds in missed.items())
    return figures


def closing_summary(summary: Summary) -> str:
    """Return the lines that end a run."""
    figures = headline_figures(summary) | {"Run folder": summary["output_dir"]}
    lines = [f"  {title:<17}{text}" for title, text in figures.items()]
    return "\n".join([f"Finished {summary['rounds']} rounds in {summary['seconds']:.1f} s.", *lines])


class Bar:
    """Lines of text on standard error, above a progress bar if that is a terminal."""

    def __init__(self, progress: "Progress", title: str) -> None:
        self._progress, self._task = progress, progress.add_task(title, total=None)

    def say(self, text: str) -> None:
        """Print a line as it is."""
        self._progress.console.print(text)

    def advance(self, done: int, total: int | None = None) -> None:
        """Move the bar."""
        self._progress.update(self._task, completed=done, total=total)

    def listen(self, event: Event) -> None:
        """Show a run's event."""
        self.say(describe(event))
        if event["event"] == "start":
            self.advance(event["done"], event["settings"]["num-rounds"])
        elif event["event"] == "round":
            self.advance(event["record"]["round"])


@contextmanager
def progress_bar(title: str) -> Iterator[Bar]:
    """Yield a bar that is cleared at the end."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = (SpinnerColumn(), *Progress.get_default_columns())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        yield Bar(progress, title)
