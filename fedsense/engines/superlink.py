"""Running on a real fleet, through a SuperLink that Flower's config names."""

import tempfile
from pathlib import Path

from common.errors import FedsenseError, did_you_mean
from common.options import Overrides, given
from fedsense.config.resolve import fresh_output_dir, parse_settings
from fedsense.engines.control import Control, flower_config_path, known_connections
from fedsense.engines.flower_run import FlowerRun
from fedsense.engines.processes import flower_environment
from fedsense.runtime.events import Listener
from fedsense.runtime.stopping import mark_stopped, status_of
from fedsense.store.run_folder import RunFolder, Summary

STOP_SECONDS = 15


def _check_connection(name: str) -> None:
    path = flower_config_path()
    known = known_connections(path)
    if not isinstance(known.get(name), dict):
        raise FedsenseError(
            f"{path} has no SuperLink '{name}'.{did_you_mean(name, known)} "
            "`fedsense fleet register` adds a fleet to it."
        )


def run_on_fleet(name: str, overrides: Overrides, listener: Listener) -> Summary:
    """Run on the fleet that Flower's config knows as `name`."""
    _check_connection(name)
    return run_through(Control(name, flower_environment()), overrides, listener)


def run_through(control: Control, overrides: Overrides, listener: Listener) -> Summary:
    """Submit a run and follow it. The server resolves the settings, and the run folder is on its machine."""
    asked = parse_settings(overrides)
    flat = asked.flat()
    config = {key: flat[key] for key in given(overrides)}
    if not asked.resume:
        # The roll call waits a little for every registered device, so a slow starter is not left out.
        defaults = {"output-dir": str(fresh_output_dir(asked.strategy))}
        config = {**defaults, "num-clients": len(control.node_statuses()) or "auto", **config}
    with tempfile.TemporaryDirectory(prefix="fedsense-") as scratch:
        run = FlowerRun(control, Path(scratch), listener)
        try:
            return run.follow(config, is_fleet=True)
        except KeyboardInterrupt as interrupt:
            if run.run_id:
                folder = RunFolder(Path(str(config.get("output-dir"))))
                status = status_of(folder)
                control.stop(run.run_id)
                mark_stopped(folder, interrupt, STOP_SECONDS, earlier_status=status)
            raise
