"""A whole run: roll call, rounds with checkpoints, then the model file."""

import time
import uuid
from contextlib import suppress

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from common.errors import FedsenseError
from common.method import Method
from common.payloads import INSTALL, Briefing, Upload
from common.settings import Settings
from common.store.atomic import write_atomically
from common.store.checkpoint import Checkpoint
from common.store.model_file import StoredModel
from common.store.run_folder import RunFolder, Summary
from strategies.loop.courier import Courier
from strategies.loop.events import Listener, explain, note
from strategies.loop.roster import Roster
from strategies.loop.rounds import Rounds, Scored
from strategies.loop.summary import final_summary, progress_summary


def mark_stopped(folder: RunFolder, error: BaseException, wait_seconds: float = 0) -> None:
    """Record why a run stopped, if its summary still says that it is running and nobody holds the folder."""
    with suppress(FedsenseError, OSError, KeyError, TypeError):
        if folder.read_summary()["status"] != "running":
            return
        with folder.locked(wait_seconds):
            status = "failed" if isinstance(error, Exception) else "interrupted"
            summary = progress_summary(status, folder.stored_settings(), folder.load_checkpoint())
            folder.write_summary(summary | {"error": str(error) or type(error).__name__})


class Run:
    """Drives a method over a grid, and keeps the run folder true at every step."""

    def __init__(
        self, grid: Grid, settings: Settings, method_class: type[Method], listener: Listener
    ) -> None:
        assert settings.output_dir is not None
        self._grid, self._settings, self._method_class, self._listener = (
            grid,
            settings,
            method_class,
            listener,
        )
        self.folder = RunFolder(settings.output_dir)
        self._state: Checkpoint | None = None
        self.has_begun = False

    def execute(self) -> Summary:
        """Run to the end and return the summary. After an error or Ctrl-C the folder can be resumed."""
        if not self._settings.resume:
            self.folder.check_free()
        try:
            with self.folder.locked():
                return self._execute()
        except BaseException as error:
            mark_stopped(self.folder, error)
            raise

    def _write_start(self) -> None:
        self.folder.write_config(self._settings)
        self.folder.write_summary(progress_summary("running", self._settings, self._state))

    def _execute(self) -> Summary:
        roster, method, state = self._open()
        courier = Courier(self._grid, roster, state, self._listener)
        rounds = Rounds(method, state, roster, courier)
        last = self._settings.num_rounds
        scored: Scored | None = None
        for server_round in range(len(state.history) + 1, last + 1):
            started = time.monotonic()
            record = rounds.train(server_round)
            if (
                server_round % self._settings.evaluate_every == 0
                or server_round > last - method.scored_rounds
            ):
                scored = rounds.score(server_round, is_last=server_round == last)
                record["evaluation"] = scored.record
            record["seconds"] = round(time.monotonic() - started, 3)
            state.history.append(record)
            state.save(self.folder.checkpoint)
            self.folder.append_metrics(record)
            self._listener({"event": "round", "record": record})
        if scored is None:  # resumed with no round left
            scored = rounds.score(last, is_last=True)
            state.history[-1]["evaluation"] = scored.record
            state.save(self.folder.checkpoint)
            self.folder.write_metrics(state.history)

        model = StoredModel(state.settings, state.federation, *method.finish(scored.released)).pack()
        write_atomically(self.folder.model, model)
        summary = final_summary(method, state, scored)
        if not roster.is_simulated:
            summary["installed_on"] = self._install(model, roster, courier)
        self.folder.write_summary(summary)
        return summary

    def _open(self) -> tuple[Roster, Method, Checkpoint]:
        """Hold the roll call. A resumed folder stays untouched until its devices are found unchanged."""
        state = self._state = self.folder.load_checkpoint() if self._settings.resume else None
        if state is None:
            self._write_start()
        elif len(state.history) > self._settings.num_rounds:
            raise FedsenseError(f"The run already has {len(state.history)} rounds. Raise num-rounds.")
        run_id = state.run_id if state else uuid.uuid4().hex
        roster = Roster(self._grid, self._listener, state.profiles if state else {})
        self._settings, federation = roster.open(
            Briefing(run_id, self._settings, state.federation if state else None)
        )
        method = self._method_class(self._settings, federation)
        self._settings = method.settings
        state = self._state = state or Checkpoint(
            run_id, self._settings, federation, method.initial_arrays(), roster.profiles
        )
        state.settings = self._settings
        self._write_start()
        state.save(self.folder.checkpoint)
        self.folder.write_metrics(state.history)
        self.has_begun = True
        self._listener(
            {
                "event": "start",
                "settings": self._settings.flat(),
                "devices": len(roster.nodes),
                "samples": sum(profile.train_count for profile in state.profiles.values()),
                "done": len(state.history),
            }
        )
        return roster, method, state

    def _install(self, model: bytes, roster: Roster, courier: Courier) -> list[str]:
        """Put the model file on the devices' disks, and return those that have it."""
        roster.refresh(courier.briefing)
        request = RecordDict({"model": ConfigRecord({"file": model})})
        delivery = courier.deliver(
            INSTALL,
            self._settings.num_rounds,
            dict.fromkeys(roster.nodes, request),
            lambda *_: Upload({}, 0, {}),
        )
        absent = {device: "it is not connected" for device in roster.profiles if device not in roster.nodes}
        if absent := absent | delivery.absent:
            note(
                self._listener, f"The model did not reach {explain(absent)} Resume the run to send it again."
            )
        return list(delivery.replies)
