"""A whole run: roll call, rounds with checkpoints, then the model file."""

import time
import traceback
import uuid
from dataclasses import replace
from functools import partial

from flwr.serverapp import Grid

from common.errors import FedsenseError, is_out_of_memory
from common.agreement import Agreement, Layout
from common.method import Method
from common.min_count import LEAST_WINDOWS
from common.names import listing
from common.phases import FINISH, SCALE, SCORE, TRAIN
from common.settings import Settings
from fedsense.aggregation.aggregator import Aggregator
from fedsense.aggregation.choice import aggregator_for
from fedsense.config.idle_keys import idle_keys_warning
from fedsense.config.resolve import settle
from fedsense.data.sources import source_named
from fedsense.methods.finished import finished_model
from fedsense.methods.sharing import holdings, rare_classes, shareable
from fedsense.registry import bind_method
from fedsense.runtime.continuation import Continuation, with_receipts
from fedsense.runtime.dispatch import Dispatcher
from fedsense.runtime.events import Event, Listener, explain, note
from fedsense.runtime.installing import install, send_to_those_online
from fedsense.runtime.roster import Enrolled, Roster
from fedsense.runtime.rounds import Rounds
from fedsense.runtime.schedule import steps_of
from fedsense.runtime.scorecard import Scored
from fedsense.runtime.stopping import explained, mark_stopped
from fedsense.runtime.summary import final_summary, progress_summary
from fedsense.runtime.waiting import WaitingDispatcher, WaitingRoster, visits_forecast
from fedsense.runtime.wire import RunConfig
from fedsense.store.checkpoint import Checkpoint
from fedsense.store.run_folder import RunFolder, Summary
from fedsense.store.server_state import Delivery

MAX_WARNINGS = 100
RARE_CLASSES = "Warning: {} is left out of the model, which could give away a class of under {} windows."
NO_ROSTER = (
    "A real fleet uses secure sums, and this one has no signed roster yet. Run `fedsense fleet enrol "
    "FLEET_FOLDER` once, where ca.key is. To let the server see each device's numbers instead, set "
    "secure-sum=false."
)
ROUNDS_DIFFERENTLY = (
    "Warning: the run began with {key}={before}, and goes on with {now}, which may round differently. So it "
    "may not end with exactly the model that it would have had."
)


class Run:
    """Drives a method over a grid, and keeps the run folder true at every step."""

    _aggregator: Aggregator

    def __init__(
        self,
        grid: Grid,
        settings: Settings,
        listener: Listener,
        enrolled: Enrolled,
        *,
        inspects: bool = True,
    ) -> None:
        assert settings.output_dir is not None
        self._grid, self._settings, self._tell = grid, settings, listener
        self._enrolled, self._inspects = enrolled, inspects
        self._warnings: list[str] = []
        self.folder = RunFolder(settings.output_dir)
        self.has_begun = False
        self._waits = bool(settings.collect_for and enrolled.is_real)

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
            cause = explained(error, self._settings.strategy, self.folder)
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
        roster, run = self._open()
        method = bind_method(run.settings, run.federation)
        rounds = self._rounds(method, run, roster)
        if summary is None:
            self._write_start(run)
            self._save(run)
        self.folder.write_metrics(run.history)
        self.has_begun = True
        start = {"settings": run.settings.flat(), "devices": len(roster.nodes), "done": len(run.history)}
        self._listener({"event": "start", "samples": run.training_samples, **start})
        if summary is None:
            inspect = partial(self._inspect, rounds, roster, run)
            rounds.dispatcher.meanwhile(inspect)
            scored = self._train(method, rounds, run)
            rounds.dispatcher.complete(inspect)  # some may have joined since
            self._save(run)
            roster.removed()
            summary = self._write_model(method, run, scored, rounds.summed)
        if not (roster.is_simulated or self._waits):
            earlier = summary.get("installed_on", [])
            summary["installed_on"] = install(self.folder, earlier, roster, rounds.dispatcher, self._listener)
            summary["warnings"] = self._warnings
            self.folder.write_summary(summary)
        return summary

    def _write_model(self, method: Method, run: Checkpoint, scored: Scored, summed: list[str]) -> Summary:
        model = with_receipts(finished_model(method, scored.state), run, summed)
        if rare := rare_classes(model):
            note(self._listener, RARE_CLASSES.format(listing(rare), LEAST_WINDOWS))
        summary = final_summary(method, run, scored, len(model.names), self.folder)
        errors = {
            "minutes_off": summary.get("minutes_off", {}),
            "wearers_were_new": summary["wearers_are_new"],
        }
        model = replace(model, lineage=run.lineage, timing=model.timing.model_copy(update=errors))
        self.folder.write_model(shared := shareable(model), model)
        summary["model_holds"] = holdings(shared)
        if self._enrolled.state:  # an older model is no longer sent
            names = [name for name in self._enrolled.names.values() if not run.settings.excludes(name)]
            self._enrolled.state.note_delivery(Delivery(str(self.folder.path), names * self._waits))
        self.folder.write_summary(summary)  # even if sending the model is cut short
        return summary

    def _rounds(self, method: Method, run: Checkpoint, roster: Roster) -> Rounds:
        dispatcher = (
            WaitingDispatcher(self._grid, roster, run, self._listener)
            if isinstance(roster, WaitingRoster)
            else Dispatcher(self._grid, roster, run, self._listener)
        )
        return Rounds(method, run, roster, self._aggregator, dispatcher, self._listener)

    def _train(self, method: Method, rounds: Rounds, run: Checkpoint) -> Scored:
        """Take the rounds that are left, and return the last one's score."""
        last, scored, complete = self._settings.num_rounds, None, rounds.dispatcher.complete
        saves_sums = self._aggregator.has_budget or self._settings.collect_for
        for server_round in range(len(run.history) + 1, last + 1):
            started = time.monotonic()
            record = complete(partial(rounds.train, server_round))
            is_due = (
                server_round % self._settings.evaluate_every == 0
                or server_round > last - method.scored_rounds
            )
            if server_round == last or (is_due and not saves_sums):
                scored = complete(partial(rounds.evaluate, server_round))
                record["evaluation"] = scored.record
            record["seconds"] = round(time.monotonic() - started, 3)
            run.history.append(record)
            self._save(run)
            if server_round < last:  # the last one's sums are the model
                self.folder.open.forget_round(server_round)
            self.folder.append_metrics(record)
            self._listener({"event": "round", "record": record})
        if scored is None:  # it stopped between its last round and its model file
            scored = complete(partial(rounds.evaluate, last))
            run.history[-1]["evaluation"] = scored.record
            self.folder.write_metrics(run.history)
        return scored

    def _open(self) -> tuple[Roster, Checkpoint]:
        """Hold the roll call, and scale. A resumed folder is left alone until its data proves unchanged."""
        run = self.folder.load_checkpoint() if self._settings.resume else None
        self._warnings = run.warnings if run else []
        if run is None:
            self._write_start(None)
        elif len(run.history) > self._settings.num_rounds:
            raise FedsenseError(f"The run already has {len(run.history)} rounds. Raise num-rounds.")
        if self._enrolled.is_real and self._settings.secure_sum and not self._enrolled.signed_roster:
            raise FedsenseError(NO_ROSTER)
        roster = self._roster(run)
        if run:
            asked = RunConfig(run.run_id, self._settings, run.federation, run.counted)
        else:
            start = Continuation(self._settings, self._enrolled.removed(), partial(note, self._listener))
            roster.inherited = start.previous.lineage.devices if start.previous else ()
            asked = RunConfig(
                self.folder.open.run_id or uuid.uuid4().hex, self._settings, None, start.counted
            )
        roster.removed()
        agreed, layout, simulated = roster.open(asked)
        if not run and (idle := idle_keys_warning(self._settings, layout, is_simulated=bool(simulated))):
            self._listener({"event": "note", "text": f"Warning: {idle}", "is_about_keys": True})
        settings = self._settings = settle(agreed, layout, simulated)
        if run is None:
            return roster, self._begin(asked.run_id, roster, layout, start)
        for key in ("accelerator", "threads"):
            before, now = getattr(run.settings, key), getattr(settings, key)
            if before and before != now and 0 < len(run.history) < settings.num_rounds:
                note(self._listener, ROUNDS_DIFFERENTLY.format(key=key, before=before, now=now or "auto"))
        run.settings = settings
        self._choose_aggregator(bind_method(settings, run.federation), run)
        return roster, run

    def _roster(self, run: Checkpoint | None) -> Roster:
        arguments = (self._grid, self._listener, run.profiles if run else {}, self._enrolled)
        roster = (
            WaitingRoster(*arguments, self._settings, self.folder.open) if self._waits else Roster(*arguments)
        )
        roster.inherited = run.lineage.devices if run else ()
        if self._waits and not run:
            self._tell({"event": "waiting", "text": visits_forecast(self._settings)})
        return roster

    def _begin(self, run_id: str, roster: Roster, layout: Layout, start: Continuation) -> Checkpoint:
        """Return a new run's state before round 1: scaled and seeded, or taken from `init-model`."""
        settings, unscaled = self._settings, Agreement.unscaled(layout)
        run = Checkpoint(run_id, settings, unscaled, {}, roster.profiles, warnings=self._warnings)
        for text in source_named(settings.dataset).remarks(settings) if roster.is_simulated else []:
            self._keep(text)  # the launcher has said it already
        if start.previous:
            start.begin(run)
        method = bind_method(settings, run.federation)
        self._choose_aggregator(method, run)
        if forecast := self._aggregator.forecast(len(roster.nodes)):
            note(self._listener, forecast)
        if not start.previous or self._aggregator.needs_sample_count:
            rounds = self._rounds(method, run, roster)
            scaled = rounds.dispatcher.complete(rounds.scale)
        if not start.previous:
            run.federation, run.state = scaled, bind_method(settings, scaled).init()
        return run

    def _choose_aggregator(self, method: Method, run: Checkpoint) -> None:
        steps = (
            step
            for phase in (SCALE, TRAIN, FINISH, SCORE)
            for step in steps_of(method, phase, 1, is_last=True)
        )
        self._aggregator = aggregator_for(method, steps, run.aggregator, self.folder.privacy)

    def _inspect(self, rounds: Rounds, roster: Roster, run: Checkpoint) -> None:
        """Look for suspect devices, unless all that are here have been looked at."""
        profiles = (run.profiles[device] for device in roster.nodes if device not in run.verdicts)
        is_possible = run.federation.layout.kind == "windows" and not self._aggregator.has_budget
        counted = self._aggregator.counted
        if not (
            self._inspects and is_possible and any(counted(p.train_count + p.test_count) for p in profiles)
        ):
            return
        verdicts = rounds.inspect()
        news = {device: cause for device, cause in verdicts.items() if cause and not run.verdicts.get(device)}
        run.verdicts |= verdicts
        if news:  # the summary has them under their own key
            note(
                self._tell, f"Warning: suspect device {explain(news)} To leave one out, set exclude-devices."
            )

    def _save(self, run: Checkpoint) -> None:
        self._aggregator.abandon()  # a sum that waits for devices has a file of its own
        run.aggregator = self._aggregator.state()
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
