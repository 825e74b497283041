"""A run's events in words, and on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fedsense.report.wording import counted, headline_figures, next_step, sites_line
from fedsense.runtime.events import Event, explain
from fedsense.store.run_folder import Summary

if TYPE_CHECKING:
    from rich.progress import Progress


def describe(event: Event) -> str:
    """Return an event as plain text."""
    match event["event"]:
        case "start":
            settings = event["settings"]
            resumed = f", resuming after round {event['done']}" if event["done"] else ""
            people = f"{counted(event['participants'], 'participant')}, " if event.get("participants") else ""
            return (
                f"{settings['strategy']} ({settings['preset']}) on {settings['dataset']}: "
                f"{counted(event['devices'], 'device')}, {people}"
                f"{event['samples']:,} training samples, {counted(settings['num-rounds'], 'round')}{resumed}"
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
    parts = [f"round {record['round']:>3}", counted(record["devices"], "device")]
    parts += [f"{name} {record[name]:.3f}" for name in ("loss", "similarity", "stability") if name in record]
    if "accuracy" in evaluation and "too_little" not in evaluation:
        parts.append(f"{'majority vote' if 'nmi' in evaluation else 'accuracy'} {evaluation['accuracy']:.1%}")
    if absent := evaluation.get("absent", {}) | record["absent"]:
        parts.append(f"without {explain(absent)}")
    return "  ".join(parts)


def closing_summary(summary: Summary) -> str:
    """Return the lines that end a run."""
    if "formula" in summary:
        return f"Wrote table.csv, means.csv, methods.md and {summary['output_dir']}/table.html"
    figures = headline_figures(summary) | {"Run folder": summary["output_dir"]}
    lines = [f"  {title:<17}{text}" for title, text in figures.items()]
    return "\n".join(
        [
            *filter(None, [sites_line(summary)]),
            f"Finished {counted(summary['rounds'], 'round')} in {summary['seconds']:.1f} s.",
            *lines,
            next_step(summary),
        ]
    )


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
