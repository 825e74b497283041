"""Completing a copy of the state, and having the devices score it on what they hold out."""

from dataclasses import replace

import numpy as np

from common.arrays import Arrays
from common.phases import FINISH, SCORE
from common.steps import State
from fedsense.aggregation.aggregator import Metrics
from fedsense.methods.finished import finished_model
from fedsense.methods.sharing import shareable
from fedsense.model.timed_score import EARLIER, MODEL, NEWER
from fedsense.runtime.folds import CrossValidation, Fold, folds_of
from fedsense.runtime.phases import Phases, flat
from fedsense.runtime.schedule import scores_by_time, steps_of
from fedsense.runtime.scorecard import Scored, scorecard
from fedsense.runtime.wire import StepConfig
from fedsense.store.run_folder import open_model


def evaluate(phases: Phases, server_round: int) -> Scored:
    method = phases.method
    federation = phases.federation
    run = federation.run
    config = StepConfig(server_round, is_last=server_round == run.settings.num_rounds)
    groups, needed = phases.quorum_of(phases.trainers)
    present = flat(
        federation.present(phases.holders(FINISH), needed) if method.finishes_without_labels else groups
    )
    folds = None
    if run.settings.cross_validate:
        aggregator = federation.aggregator
        folds = CrossValidation(folds_of(aggregator.units(present), aggregator.least_folds), run.state)
    finishing = Metrics()
    state, _ = federation.complete(phases.take(FINISH, config, run.state, present, needed, finishing, folds))

    known = phases.holders(SCORE)
    scorers = flat(federation.present(known, 1)) if method.layout.classes else []
    scoring = Metrics(federation.absent(known, scorers) if method.layout.classes else {})
    states: dict[Fold | None, State] = dict(folds.states.items()) if folds else {None: state}
    counts, tables = _scores(phases, config, states, scorers, scoring)
    # Finishing builds the model, so its traffic counts. Scoring only measures.
    record = finishing.costs() | {"absent": finishing.absent | scoring.absent}
    tables = {device: tables[device] for device in known if device in tables}
    found = scorecard(method, run, state | counts, tables, is_last=config.is_last)
    found = replace(found, record=record | found.record | scoring.figures) if found else Scored(state, record)
    found.by_device.update(
        folds.description(run.inherited.known_among(known), run.is_continued and run.has_sites)
        if folds
        else {}
    )
    return replace(found, summed=phases.first_heard)


def _scores(
    phases: Phases, config: StepConfig, states: dict[Fold | None, State], devices: list[str], metrics: Metrics
) -> tuple[Arrays, dict[str, Arrays]]:
    """Return what all folds count of their states' answers, and each device's counts if they are seen."""
    federation = phases.federation
    steps = steps_of(phases.method, SCORE, config.server_round, is_last=config.is_last)
    folds = []
    for number, (fold, finished) in enumerate(states.items()):
        if not any(fold is None or device in fold.numbers for device in devices):
            continue
        state = _with_model(phases, finished) if config.is_last else finished
        own = Metrics(metrics.absent, figures=metrics.figures, uploads={})
        asked = [
            phases.ask(
                SCORE,
                replace(config, index=index, fold=number),
                steps,
                phases.sent(step, state),
                devices,
                1,
                own,
                fold,
            )
            for index, step in enumerate(steps)
            if step.is_needed(state)
        ]
        folds.append((asked, own, state))
    counts: Arrays = {}
    tables: dict[str, Arrays] = {}
    for asked, own, state in folds:
        federation.wait(asked)
        counted = state
        for each in asked:
            (total,), _ = federation.totals([each], int(len(folds) == 1), 0)
            counted = each.sum.wanted.step.update(counted, total)
            metrics.figures |= total.measures
        _add_to(counts, {name: array for name, array in counted.items() if array is not state.get(name)})
        for device, arrays in (own.uploads or {}).items():
            _add_to(tables.setdefault(device, {}), arrays)
    return counts, tables


def _add_to(sums: Arrays, arrays: Arrays) -> None:
    for name, array in arrays.items():
        sums[name] = sums.get(name, np.int64(0)) + array


def _with_model(phases: Phases, state: State) -> State:
    """Add the model file to a finished state that is to be scored by time."""
    run = phases.federation.run
    if not scores_by_time(phases.method):
        return state
    model = finished_model(phases.method, state)
    if not any(model.names):
        return state
    # The windows that init-model has summed would be in the timeline.
    files = {} if run.has_windows_of_init_model else {MODEL: model}
    if run.is_continued and run.settings.init_model and run.settings.init_model.exists():
        earlier = open_model(run.settings.init_model)
        files |= {EARLIER: earlier, NEWER: model} if any(earlier.names) else {}
    return state | {name: np.frombuffer(shareable(own).pack(), np.int8) for name, own in files.items()}
