"""A whole run: roll call, rounds with checkpoints, then the model file."""

import time
import traceback
import uuid
from dataclasses import replace
from functools import partial

from flwr.serverapp import Grid

from common.agreement import Agreement
from common.errors import FedsenseError, is_out_of_memory
from common.min_count import LEAST_WINDOWS
from common.names import listing
from common.phases import FINISH, SCALE, SCORE, TRAIN
from common.settings import Settings, seconds_in
from fedsense.aggregation.choice import aggregator_for, require_roster, require_summable
from fedsense.aggregation.private.budget import with_spent
from fedsense.config.idle_keys import idle_keys_warning
from fedsense.config.resolve import settle
from fedsense.data.sources import source_named
from fedsense.methods.finished import finished_model, with_errors
from fedsense.methods.sharing import holdings, rare_classes, shareable
from fedsense.registry import bind_method, method_class
from fedsense.runtime import rounds
from fedsense.runtime.continuation import Continuation, is_sum_of_windows, with_receipts
from fedsense.runtime.enrolled import Enrolled
from fedsense.runtime.evaluation import evaluate
from fedsense.runtime.events import Event, Listener, note
from fedsense.runtime.federation import Federation
from fedsense.runtime.inspection import inspect
from fedsense.runtime.installing import install, send_to_those_online
from fedsense.runtime.phases import Phases
from fedsense.runtime.roster import Roster
from fedsense.runtime.schedule import steps_of
from fedsense.runtime.scorecard import Scored
from fedsense.runtime.stopping import explained, mark_stopped
from fedsense.runtime.summary import final_summary, progress_summary
from fedsense.runtime.wire import RunConfig
from fedsense.store.checkpoint import Checkpoint
from fedsense.store.run_folder import RunFolder, Summary
from fedsense.store.server_state import Delivery

LEAST_VISITS = 5  # the roll call, the scaling, the head, its calibration, and the score
MAX_WARNINGS = 100
RARE_CLASSES = "Warning: {} is left out of the model, which could give away a class of under {} windows."
ROUNDS_DIFFERENTLY = (
    "Warning: the run began with {key}={before}, and goes on with {now}, which may round differently. So it "
    "may not end with exactly the model that it would have had."
)


def visits_forecast(settings: Settings) -> str:
    """Say how often each device must come online under `collect-for`, and how long that may take."""
    count = 0 if is_sum_of_windows(settings) else settings.num_rounds
    visits = LEAST_VISITS + count
    why = (
        f"one for each of the {count} rounds, and {LEAST_VISITS} more"
        if count
        else "or up to 3 more if there is unlabelled time"
    )
    days = visits * seconds_in(str(settings.collect_for)) / 86_400
    span = f", so the run may take {days:.0f} days" if days >= 2 else ""
    return (
        f"Each device must come online about {visits} times, {why}. Each visit waits for all the devices, "
        f"for up to {settings.collect_for}{span}."
    )


class Run:
    """Drives a method over a grid, and keeps the run folder true at every step."""

    def __init__(
        self, grid: Grid, settings: Settings, listener: Listener, enrolled: Enrolled, *, inspects: bool = True
    ) -> None:
        assert settings.output_dir is not None
        self._grid = grid
        self._settings = settings
        self._tell = listener
        self._enrolled = enrolled
        self._inspects = inspects
        self._warnings: list[str] = []
        self._waits = bool(settings.collect_for and enrolled.is_real)
        self.folder = RunFolder(settings.output_dir)
        self.has_begun = False

    def execute(self) -> Summary:
        """Run to the end and return the summary. After an error or Ctrl-C the folder can be resumed."""
        if not self._settings.resume:
            self.folder.check_free()
        try:
            with self.folder.locked():
                if not self._settings.resume:
                    self.folder.open.delete()
                return self._execute()
        except BaseException as error:
            cause = explained(error, self._settings.strategy, self.folder, self._enrolled.superlink)
            if is_out_of_memory(error):
                traceback.clear_frames(error.__traceback__)  # their arrays leave no room to write the summary
            mark_stopped(self.folder, cause)
            if cause is error:
                raise
            raise cause from error

    def _execute(self) -> Summary:
        # Finishing a run again, with whoever is online now, would change it. Only its model is sent again.
        summary = self.folder.finished_summary(self._settings.num_rounds) if self._settings.resume else None
        if summary is None or not self._waits:
            summary = self._with_devices(summary)
        self.folder.open.delete()
        if self._waits:
            summary = send_to_those_online(self._grid, self._enrolled, self.folder, self._listener)
        return summary

    def _with_devices(self, summary: Summary | None) -> Summary:
        phases = self._open()
        federation = phases.federation
        roster = federation.roster
        run = federation.run
        if summary is None:
            self._write_start(run)
            self._save(federation)
        self.folder.write_metrics(run.history)
        self.has_begun = True
        start = {"settings": run.settings.flat(), "devices": len(roster.addresses), "done": len(run.history)}
        start |= {"participants": run.sums.get("participant_count")} if run.has_sites else {}
        self._listener({"event": "start", "samples": run.training_samples, **start})
        if summary is None:
            if self._inspects:
                federation.meanwhile(inspect(phases, self._tell))
            scored = self._train(phases)
            federation.catch_up()
            if self._inspects and not self._waits:  # some may have joined since
                federation.complete(inspect(phases, self._tell))
            self._save(federation)
            roster.removed()
            summary = self._write_model(phases, scored)
        if not (roster.is_simulated or self._waits):
            summary["installed_on"] = install(self.folder, summary.get("installed_on", []), federation)
            summary["warnings"] = self._warnings
            self.folder.write_summary(summary)
        return summary

    def _write_model(self, phases: Phases, scored: Scored) -> Summary:
        run = phases.federation.run
        model = with_receipts(finished_model(phases.method, scored.state), run, scored.summed)
        rare = rare_classes(model)
        if rare:
            note(self._listener, RARE_CLASSES.format(listing(rare), LEAST_WINDOWS))
        summary = final_summary(phases.method, run, scored, len(model.names), self.folder)
        lineage = with_spent(run.lineage, run.settings, self.folder.privacy)
        model = replace(model, lineage=lineage, timing=with_errors(model.timing, summary))
        shared = shareable(model)
        self.folder.write_model(shared, model)
        summary["model_holds"] = holdings(shared)
        if self._enrolled.state:  # an older model is no longer sent
            names = [name for name in self._enrolled.names.values() if not run.settings.excludes(name)]
            self._enrolled.state.note_delivery(Delivery(str(self.folder.path), names * self._waits))
        self.folder.write_summary(summary)  # even if sending the model is cut short
        return summary

    def _train(self, phases: Phases) -> Scored:
        """Take the rounds that are left, and return the last one's score."""
        settings = self._settings
        run = phases.federation.run
        last = settings.num_rounds
        scored = None
        saves_sums = phases.federation.aggregator.has_budget or settings.collect_for
        for server_round in range(len(run.history) + 1, last + 1):
            started = time.monotonic()
            record = rounds.train(phases, server_round)
            is_due = (
                not server_round % settings.evaluate_every
                or server_round > last - phases.method.scored_rounds
            )
            if server_round == last or (is_due and not saves_sums):
                scored = evaluate(phases, server_round)
                record["evaluation"] = scored.record
            record["seconds"] = round(time.monotonic() - started, 3)
            run.history.append(record)
            self._save(phases.federation)
            if server_round < last:  # the last one's sums are the model
                self.folder.open.forget_round(server_round)
            self.folder.append_metrics(record)
            self._listener({"event": "round", "record": record})
        if scored is None:  # it stopped between its last round and its model file
            scored = evaluate(phases, last)
            run.history[-1]["evaluation"] = scored.record
            self.folder.write_metrics(run.history)
        return scored

    def _open(self) -> Phases:
        """Hold the roll call, and scale. A resumed folder is left alone until its data proves unchanged."""
        run = self.folder.load_checkpoint() if self._settings.resume else None
        self._warnings = run.warnings if run else []
        if run is None:
            self._write_start(None)
        elif len(run.history) > self._settings.num_rounds:
            raise FedsenseError(f"The run already has {len(run.history)} rounds. Raise num-rounds.")
        if self._enrolled.is_real:
            require_roster(self._settings, self._enrolled.signed_roster)
        roster = self._roster(run)
        federation = self._resumed(roster, run) if run else self._begun(roster)
        method = bind_method(self._settings, federation.run.federation)
        return Phases(method, federation)

    def _roster(self, run: Checkpoint | None) -> Roster:
        if self._waits and not run:
            self._tell({"event": "waiting", "text": visits_forecast(self._settings)})
        profiles = run.profiles if run else {}
        return Roster.of(
            self._grid, self._settings, self._listener, self._enrolled, self.folder.open, profiles
        )

    def _federation(self, roster: Roster, run: Checkpoint) -> Federation:
        is_classifier = method_class(run.settings.strategy).supervised
        aggregator = aggregator_for(
            run.settings, run.profiles, run.aggregator, self.folder.privacy, is_classifier=is_classifier
        )
        return Federation(roster, aggregator, run, self._listener)

    def _resumed(self, roster: Roster, run: Checkpoint) -> Federation:
        roster.inherited = run.lineage.devices
        roster.removed()
        settings = self._settings = settle(
            *roster.open(RunConfig(run.run_id, self._settings, run.federation, run.counted))
        )
        for key in ("accelerator", "threads"):
            before = getattr(run.settings, key)
            now = getattr(settings, key)
            if before and before != now and 0 < len(run.history) < settings.num_rounds:
                note(self._listener, ROUNDS_DIFFERENTLY.format(key=key, before=before, now=now or "auto"))
        run.settings = settings
        return self._federation(roster, run)

    def _begun(self, roster: Roster) -> Federation:
        """Bring a new run to its state before round 1: scaled and seeded, or taken from `init-model`."""
        asked = self._settings
        source = source_named(asked.dataset)
        gone = self._enrolled.removed() if self._enrolled.is_real else source.withdrawn(asked)
        start = Continuation(asked, gone, partial(note, self._listener))
        roster.inherited = start.previous.lineage.devices if start.previous else ()
        roster.removed()
        run_id = self.folder.open.run_id or uuid.uuid4().hex
        agreed, layout, simulated = roster.open(RunConfig(run_id, asked, None, start.counted))
        idle = idle_keys_warning(asked, layout, is_simulated=bool(simulated))
        if idle:
            self._listener({"event": "note", "text": f"Warning: {idle}", "is_about_keys": True})
        settings = self._settings = settle(agreed, layout, simulated)
        for text in source.remarks(settings) if simulated else []:
            self._keep(text)  # the launcher has said it already
        run = Checkpoint(
            run_id, settings, Agreement.unscaled(layout), {}, roster.profiles, warnings=self._warnings
        )
        start.check(run)
        federation = self._federation(roster, run)
        self._agree(federation, start)
        method = bind_method(settings, run.federation)
        phases = (SCALE, TRAIN, FINISH, SCORE)
        require_summable(
            (step for phase in phases for step in steps_of(method, phase, 1, is_last=True)), settings
        )
        if not start.previous:
            run.state = method.init()
        return federation

    def _agree(self, federation: Federation, start: Continuation) -> None:
        """Settle the run's classes and its scaling."""
        run = federation.run
        phases = Phases(bind_method(run.settings, run.federation), federation)
        classes: list[str] = []
        if federation.aggregator.hides_classes:
            federation.meanwhile(rounds.gather_classes(phases, classes))
        if not start.previous:
            scaled = rounds.scaled(phases)
        federation.catch_up()
        if start.previous and federation.aggregator.needs_sample_count:
            rounds.scaled(phases)
        agreement = run.federation if start.previous else scaled
        layout = agreement.layout.model_copy(update={"classes": tuple(classes) or agreement.layout.classes})
        run.federation = replace(agreement, layout=layout)
        if start.previous:
            start.begin(run)

    def _save(self, federation: Federation) -> None:
        run = federation.run
        run.aggregator = federation.aggregator.state()
        run.sums = federation.aggregator.describe()
        run.save(self.folder.checkpoint)

    def _write_start(self, run: Checkpoint | None) -> None:
        self.folder.write_config(self._settings)
        self.folder.write_summary(progress_summary("running", self._settings, run, self.folder))

    def _listener(self, event: Event) -> None:
        """Pass an event on, and keep a note for the summary."""
        self._tell(event)
        if event["event"] == "note":
            self._keep(event["text"])

    def _keep(self, text: str) -> None:
        text = text.removeprefix("Warning: ")
        if text not in self._warnings and len(self._warnings) < MAX_WARNINGS:
            self._warnings.append(text)
