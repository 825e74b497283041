"""A whole run: roll call, rounds with checkpoints, then the model file."""

import shlex
import time
import traceback
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from flwr.app import ConfigRecord, RecordDict
from flwr.serverapp import Grid

from common.data.sources import source_named
from common.errors import FedsenseError, ResumableError, is_out_of_memory, out_of_memory
from common.federation import Federation, Layout
from common.method import Method
from common.settings import Settings
from common.store.atomic import write_atomically
from common.store.checkpoint import Checkpoint, RoundRecord
from common.store.run_folder import RunFolder, Summary, open_model
from fedsense.continuing import continued_federation, loss_warning, lost_classes
from fedsense.idle_keys import idle_keys_warning
from fedsense.private.budget import Budget
from fedsense.private.courier import PrivateCourier
from fedsense.private.rules import check_step
from fedsense.registry import METHODS, method_class
from fedsense.resolve import settle
from fedsense.runtime.courier import Courier
from fedsense.runtime.events import Event, Listener, explain, note
from fedsense.runtime.phases import FINISH, SCALE, SCORE, TRAIN, steps_of
from fedsense.runtime.roster import OFFLINE, Roster
from fedsense.runtime.rounds import Rider, Rounds, Scored
from fedsense.runtime.summary import final_summary, progress_summary
from fedsense.runtime.wire import INSTALL, Briefing, Envelope, Refusal
from strategies.heads.calibration import calibration_of

MAX_WARNINGS = 100
ROUNDS_DIFFERENTLY = (
    "Warning: the run began with {key}={before}, and goes on with {now}, which may round differently. So it "
    "may not end with exactly the model that it would have had."
)


def mark_stopped(folder: RunFolder, error: BaseException, wait_seconds: float = 0) -> None:
    """Record why a run stopped, if its summary still says that it is running and nobody holds the folder."""
    with suppress(FedsenseError, OSError, MemoryError, KeyError, TypeError):
        if folder.read_summary()["status"] != "running":
            return
        with folder.locked(wait_seconds):
            status = "failed" if isinstance(error, Exception) else "interrupted"
            summary = progress_summary(status, folder.stored_settings(), folder.load_checkpoint(), folder)
            folder.write_summary(summary | {"error": str(error) or type(error).__name__})


class Run:
    """Drives a method over a grid, and keeps the run folder true at every step."""

    def __init__(
        self,
        grid: Grid,
        settings: Settings,
        listener: Listener,
        enrolled: Mapping[bytes, str],
        *,
        inspects: bool = True,
    ) -> None:
        assert settings.output_dir is not None
        self._grid, self._settings, self._tell = grid, settings, listener
        self._enrolled, self._inspects = enrolled, inspects and not settings.is_private
        self._warnings: list[str] = []
        self.folder = RunFolder(settings.output_dir)
        self._state: Checkpoint | None = None
        self.has_begun = self._is_closed = False

    def execute(self) -> Summary:
        """Run to the end and return the summary. After an error or Ctrl-C the folder can be resumed."""
        if not self._settings.resume:
            self.folder.check_free()
        try:
            with self.folder.locked():
                return self._execute()
        except BaseException as error:
            explained = self._explained(error)
            if is_out_of_memory(error):
                traceback.clear_frames(error.__traceback__)  # their arrays leave no room to write the summary
            mark_stopped(self.folder, explained)
            if explained is error:
                raise
            raise explained from error

    def _explained(self, error: BaseException) -> BaseException:
        """Name the plug-in behind an error, and say how to go on if more of something would mend it."""
        strategy, path = self._settings.strategy, self.folder.path
        plugin = "" if strategy in METHODS else f"The plug-in '{strategy}' stopped. "
        if not (isinstance(error, ResumableError) or is_out_of_memory(error)):
            if not plugin or isinstance(error, FedsenseError | OSError) or not isinstance(error, Exception):
                return error
            place = traceback.extract_tb(error.__traceback__)[-1]
            return FedsenseError(
                f"{plugin}{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
            )
        cause = f"{plugin}{error if isinstance(error, FedsenseError) else out_of_memory(error)}"
        if not self.folder.checkpoint.exists():
            return FedsenseError(
                f"{cause} No round was trained, so there is nothing to resume in {path}: run the same "
                "command again."
            )
        return FedsenseError(
            f"{cause} To go on from the last finished round: fedsense run resume=true "
            f"output-dir={shlex.quote(str(path))}"
        )

    def _listener(self, event: Event) -> None:
        """Pass an event on, and keep a note for the summary."""
        self._tell(event)
        if event["event"] == "note":
            self._keep(event["text"])

    def _keep(self, text: str) -> None:
        if (text := text.removeprefix("Warning: ")) not in self._warnings and len(
            self._warnings
        ) < MAX_WARNINGS:
            self._warnings.append(text)

    def _inspect(self, rounds: Rounds, roster: Roster, state: Checkpoint) -> None:
        """Look for suspect devices, unless all that are here have been looked at."""
        unseen = [
            d
            for d in roster.nodes
            if d not in state.verdicts and (state.profiles[d].train_count or state.profiles[d].test_count)
        ]
        if state.federation.layout.kind != "windows" or not unseen or not self._inspects:
            return
        verdicts = rounds.inspect()
        news = {
            device: cause for device, cause in verdicts.items() if cause and not state.verdicts.get(device)
        }
        state.verdicts |= verdicts
        if news:  # the summary has them under their own key
            note(
                self._tell, f"Warning: suspect device {explain(news)} To leave one out, set exclude-devices."
            )

    def _write_start(self) -> None:
        if self._is_closed:
            return
        self.folder.write_config(self._settings)
        self.folder.write_summary(progress_summary("running", self._settings, self._state, self.folder))

    def _execute(self) -> Summary:
        # Finishing a run again, with whoever is online now, would change it. Only its model is sent again.
        if self._settings.resume and self.folder.model.exists() and self.folder.summary.exists():
            stored = self.folder.read_summary()
            self._is_closed = (stored["status"], stored["rounds"]) == ("finished", self._settings.num_rounds)
        roster, method, state, courier = self._open()
        if self._is_closed:
            return self._close(self.folder.read_summary(), self.folder.model.read_bytes(), roster, courier)
        rounds = Rounds(method, state, roster, courier)
        self._inspect(rounds, roster, state)
        scored = self._train(
            method, rounds, state, may_ride=not (roster.is_simulated or self._settings.is_private)
        )
        self._inspect(rounds, roster, state)  # some may have joined since
        state.save(self.folder.checkpoint)

        model = method.model(scored.state)
        model = replace(model, arrays=model.arrays | calibration_of(scored.state), lineage=state.lineage)
        write_atomically(self.folder.model, packed := model.pack())
        summary = final_summary(method, state, scored, len(model.names), self.folder)
        return self._close(summary, packed, roster, courier)

    def _close(self, summary: Summary, model: bytes, roster: Roster, courier: Courier) -> Summary:
        self.folder.write_summary(summary)  # even if sending the model is cut short
        if not roster.is_simulated:
            summary["installed_on"] = self._install(model, roster, courier, summary.get("installed_on", []))
            self.folder.write_summary(summary)
        return summary

    def _courier(self, method: Method, roster: Roster, state: Checkpoint) -> Courier:
        if not self._settings.is_private:
            return Courier(self._grid, roster, state, self._listener)
        for phase in (SCALE, TRAIN, FINISH, SCORE):  # before any is taken
            for step in steps_of(method, phase, 1, is_last=True):
                check_step(step, method.settings)
        budget = Budget(method, self.folder) if self._settings.dp_epsilon else None
        return PrivateCourier(self._grid, roster, state, self._listener, budget)

    def _train(self, method: Method, rounds: Rounds, state: Checkpoint, *, may_ride: bool) -> Scored:
        """Take the rounds that are left, and return the last one's score.

        A fleet's exchanges are slow, so there a round's score rides on the next round's. The round is saved
        at once all the same, and a resume makes up for a score that was lost on the way.
        """
        last, done = self._settings.num_rounds, len(state.history)

        def is_scored(server_round: int) -> bool:
            if self._settings.dp_epsilon:  # each score would cost
                return server_round == last
            return (
                server_round % self._settings.evaluate_every == 0
                or server_round > last - method.scored_rounds
            )

        def add_score(record: RoundRecord, scored: Scored) -> None:
            record["evaluation"] = scored.record
            state.save(self.folder.checkpoint)
            self.folder.write_metrics(state.history)
            self._listener({"event": "round", "record": record})

        if may_ride and 0 < done < last and is_scored(done) and "evaluation" not in state.history[-1]:
            add_score(state.history[-1], rounds.score(rounds.finish(done, is_last=False)))
        rider, scored = None, None
        for server_round in range(done + 1, last + 1):
            started = time.monotonic()
            record, rider = rounds.train(server_round, rider), None
            if is_scored(server_round):
                finished = rounds.finish(server_round, is_last=server_round == last)
                if may_ride and server_round < last:
                    rider = Rider(finished, partial(add_score, record))
                else:
                    scored = rounds.score(finished)
                    record["evaluation"] = scored.record
            record["seconds"] = round(time.monotonic() - started, 3)
            state.history.append(record)
            state.save(self.folder.checkpoint)
            if rider is None:
                self.folder.append_metrics(record)
                self._listener({"event": "round", "record": record})
        if scored is None:  # resumed with no round left
            scored = rounds.score(rounds.finish(last, is_last=True))
            state.history[-1]["evaluation"] = scored.record
            self.folder.write_metrics(state.history)
        return scored

    def _open(self) -> tuple[Roster, Method, Checkpoint, Courier]:
        """Hold the roll call, and scale. A resumed folder is left alone until its data proves unchanged."""
        state = self._state = self.folder.load_checkpoint() if self._settings.resume else None
        self._warnings = state.warnings if state else []
        if state is None:
            self._write_start()
        elif len(state.history) > self._settings.num_rounds:
            raise FedsenseError(f"The run already has {len(state.history)} rounds. Raise num-rounds.")
        run_id = state.run_id if state else uuid.uuid4().hex
        roster = Roster(self._grid, self._listener, state.profiles if state else {}, self._enrolled)
        layout, simulated = roster.open(Briefing(run_id, self._settings, state.federation if state else None))
        if not state and (idle := idle_keys_warning(self._settings, layout, is_simulated=bool(simulated))):
            self._listener({"event": "note", "text": f"Warning: {idle}", "is_about_keys": True})
        settings = self._settings = settle(self._settings, layout, simulated)
        bound = method_class(settings.strategy).bind
        if state is None:
            state, courier = self._begin(run_id, roster, layout)
        else:
            courier = self._courier(bound(settings, state.federation), roster, state)
        for key in ("accelerator", "threads"):
            before, now = getattr(state.settings, key), getattr(settings, key)
            if before and before != now and state.history and not self._is_closed:
                note(self._listener, ROUNDS_DIFFERENTLY.format(key=key, before=before, now=now or "auto"))
        self._state, state.settings, method = state, settings, bound(settings, state.federation)
        courier.brief()
        self._write_start()
        if not self._is_closed:
            state.save(self.folder.checkpoint)
        self.folder.write_metrics(state.history)
        self.has_begun = True
        self._listener(
            {
                "event": "start",
                "settings": self._settings.flat(),
                "devices": len(roster.nodes),
                "samples": state.training_samples,
                "done": len(state.history),
            }
        )
        return roster, method, state, courier

    def _begin(self, run_id: str, roster: Roster, layout: Layout) -> tuple[Checkpoint, Courier]:
        """Return a new run's state before round 1: scaled and seeded, or taken from `init-model`."""
        settings, bound = self._settings, method_class(self._settings.strategy)
        state = Checkpoint(
            run_id, settings, Federation.unscaled(layout), {}, roster.profiles, warnings=self._warnings
        )
        # The launcher has already said these.
        remarks = source_named(settings.dataset).remarks(settings) if roster.is_simulated else []
        for text in remarks:
            self._keep(text)
        if previous := settings.init_model and open_model(settings.init_model):
            state.inherited = previous.lineage
            state.federation = continued_federation(previous, layout, keeps_classes=bound.keeps_classes)
            state.state = bound.bind(settings, state.federation).continued(previous)
            if lost := lost_classes(previous, state.federation.layout):
                note(self._listener, loss_warning(lost))
        method = bound.bind(settings, state.federation)
        rounds = Rounds(method, state, roster, courier := self._courier(method, roster, state))
        if settings.dp_epsilon:
            note(self._listener, Budget(method, self.folder).forecast(len(roster.nodes)))
        if not previous:
            state.federation = rounds.scale()
            state.state = bound.bind(settings, state.federation).init()
        elif settings.secure_sum and not settings.dp_epsilon:
            rounds.scale()  # only for the number of samples, which sizes the rings
        return state, courier

    def _install(self, model: bytes, roster: Roster, courier: Courier, earlier: list[str]) -> list[str]:
        """Put the model file on the devices' disks, and return those that have it."""
        roster.refresh(courier.briefing)
        request = RecordDict({"model": ConfigRecord({"file": model})})
        envelope, timeout = Envelope(self._settings.num_rounds), self._settings.round_timeout
        replies = dict(courier.send_all(INSTALL, envelope, request, timeout))
        outcomes = {
            device: replies.get(device, Refusal(OFFLINE)) for device in {**roster.nodes, **roster.profiles}
        }
        if absent := {
            device: reply.reason
            for device, reply in outcomes.items()
            if isinstance(reply, Refusal) and device not in earlier
        }:
            note(
                self._listener, f"The model did not reach {explain(absent)} Resume the run to send it again."
            )
        return [device for device in outcomes if device not in absent]
