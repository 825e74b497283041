"""The server's side of a run, the same under every engine."""

from flwr.serverapp import Grid

from common.errors import ResumableError
from common.settings import Settings
from fedsense.report.run_page import write_report
from fedsense.runtime.enrolled import Enrolled
from fedsense.runtime.events import Listener, note
from fedsense.runtime.run import Run
from fedsense.runtime.threads import limit_threads
from fedsense.store.run_folder import Summary


def serve(
    grid: Grid,
    settings: Settings,
    listener: Listener,
    *,
    report: bool = True,
    inspects: bool = True,
    enrolled: Enrolled | None = None,
) -> Summary:
    """Run to the end over `grid`, and return the summary. A run that stops gets a report too."""
    limit_threads(settings.threads)
    if settings.is_table:
        from fedsense.tables.server import serve_table

        return serve_table(grid, settings, listener, enrolled or Enrolled())
    run = Run(grid, settings, listener, enrolled or Enrolled(), inspects=inspects)
    try:
        return run.execute() | {"output_dir": str(run.folder.path)}
    finally:
        if report and run.has_begun:
            try:
                write_report(run.folder)
            except (ResumableError, MemoryError) as error:  # it must not hide why the run stopped
                note(listener, f"Warning: no report was written. {error}")
