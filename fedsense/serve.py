"""The server's side of a run, the same under every engine."""

from flwr.serverapp import Grid

from common.settings import Settings
from common.store.run_folder import Summary
from common.threads import limit_threads
from fedsense.methods import method_class
from fedsense.study.run_report import write_report
from strategies.loop.events import Listener
from strategies.loop.run import Run


def serve(grid: Grid, settings: Settings, listener: Listener, *, report: bool = True) -> Summary:
    """Run to the end over `grid`, and return the summary. A run that stops gets a report too."""
    limit_threads(settings.threads)
    run = Run(grid, settings, method_class(settings.strategy), listener)
    try:
        return run.execute() | {"output_dir": str(run.folder.path)}
    finally:
        if report and run.has_begun:
            write_report(run.folder)
