"""A model's answers over time: each window judged with its neighbours."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from common.arrays import Array
from common.bouts import LONGEST_SECONDS
from common.device_data import Times
from common.models.time_model import Viterbi
from common.sensors import sensors
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.methods.scaling import channel_mean_squares
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.model.spans import Span
from fedsense.model.stages import Judgement
from fedsense.model.unit_watch import model_units
from fedsense.recordings import wear

Judge = Callable[[Array], Judgement]
Batches = Iterable[tuple[Array, Times]]  # raw windows, in time order
# A window is decided once this much has followed it, some seconds' worth at a time.
LEAST_DELAY, MOST_DELAY = 25, 30
# Overlapping windows repeat each other's mistakes, and none may rule a state out alone. The two that straddle
# a change of activity are strange, and must not make an unknown bout.
EVIDENCE_WEIGHT, FLOOR, LEAST_DOUBT = 0.7, 0.05, 0.12
CLUSTER_SHARPENING = 3  # their probabilities are not calibrated, and are too even
SETTLED_SECONDS, SHARED_BY = 60, 16
LEAST_UNKNOWN_BOUT = 20  # seconds


def states_of(stored: StoredModel) -> list[str]:
    """Return the labels that a window can get. Clusters may share one."""
    return list(dict.fromkeys([*stored.labels, UNKNOWN_LABEL]))


class Pace(NamedTuple):
    """A model's time, in windows that begin `hop` seconds apart. `weight` is that of one's evidence."""

    hop: float
    labels: list[str]
    stays: Array
    least_delay: int
    most_delay: int
    weight: float
    stillness: wear.Stillness

    @classmethod
    def of(cls, stored: StoredModel, settings: Settings, rate: float) -> "Pace":
        hop, labels = settings.hop / rate, states_of(stored)
        bouts = np.array([stored.timing.bout_seconds.get(label, LONGEST_SECONDS) for label in labels])
        bouts[labels.index(UNKNOWN_LABEL)] = max(bouts[:-1].mean(), LEAST_UNKNOWN_BOUT)
        delays = int(LEAST_DELAY / hop), max(int(MOST_DELAY / hop), 1)
        stillness = wear.Stillness(stored.federation.layout.channels, model_units(stored), hop)
        return cls(hop, labels, bouts / hop, *delays, min(2 * settings.hop / settings.window, 1.5), stillness)


def alone(judge: Judge, stored: StoredModel, batches: Batches, rate: float) -> Iterator[Span]:
    """Yield each window with its own answer."""
    for samples, times in batches:
        yield from _spans(judge(samples), stored, times, rate)


def _spans(found: Judgement, stored: StoredModel, times: Times, rate: float) -> Iterator[Span]:
    length, labels = stored.federation.layout.shape[1] * 1e6 / rate, (*stored.labels, UNKNOWN_LABEL)
    columns = (times.starts, found.outputs, found.confidence, times.segments, found.is_strange)
    for start, output, confidence, segment, is_strange in zip(
        *(each.tolist() for each in columns), strict=True
    ):
        own = (labels[output], confidence)
        yield Span(start, start + length, *own, segment, own_answer=own, strange=is_strange)


class SharingJudge:
    """Judges few of the windows that have lain still in one posture for a minute. They follow each other."""

    def __init__(self, judge: Judge, stored: StoredModel, pace: Pace) -> None:
        self._judge = judge
        self._settled = round(SETTLED_SECONDS / pace.hop)
        squares = channel_mean_squares(stored.federation, stored.settings)
        sizes = np.zeros(stored.federation.layout.shape[0])
        for group in sensors(stored.federation.layout.channels).values():
            sizes[group] = 0 if squares is None else np.sqrt(squares[group].sum())
        self._reach = wear.STILL_BELOW * sizes
        self._level = np.full((1, len(sizes)), np.inf)
        self._still_for = 0
        self._last: Judgement | None = None

    def __call__(self, samples: Array) -> Judgement:
        levels = np.concatenate([self._level, samples.mean(axis=2)])
        is_still = (np.maximum(samples.std(axis=2), abs(np.diff(levels, axis=0))) < self._reach).all(axis=1)
        places = np.arange(len(samples))
        still_for = places - np.maximum.accumulate(np.where(is_still, -1 - self._still_for, places))
        is_judged = (still_for < self._settled) | (still_for % SHARED_BY == 0)
        parts = [self._last] if self._last else []
        sources = np.cumsum(is_judged) - 1 + len(parts)
        parts += [self._judge(samples[is_judged])] if is_judged.any() else []
        found = Judgement(*(np.concatenate(own)[sources] for own in zip(*parts, strict=True)))
        self._last = Judgement(*(own[-1:] for own in found))
        self._level = levels[-1:]
        self._still_for = int(still_for[-1])
        return found


def in_bouts(
    judge: Judge, stored: StoredModel, batches: Batches, settings: Settings, rate: float
) -> Iterator[Span]:
    """Yield each window with the label that its neighbours make likeliest."""
    pace = Pace.of(stored, settings, rate)
    _, labels, stays, least, most, weight, _ = pace
    judge = SharingJudge(judge, stored, pace)
    unknown = labels.index(UNKNOWN_LABEL)
    members = np.eye(len(labels))[[labels.index(label) for label in stored.labels]]  # clusters share names

    def heard() -> Iterator[tuple[Span, Array, Array]]:
        for samples, times in batches:
            found = judge(samples)
            chances = found.probabilities ** (1 if stored.is_classifier else CLUSTER_SHARPENING) @ members
            chances /= chances.sum(axis=1, keepdims=True)
            doubt = found.doubt.clip(LEAST_DOUBT, 1 - LEAST_DOUBT)
            among_taught = EVIDENCE_WEIGHT * np.log(chances + FLOOR / len(labels))
            evidence = among_taught + np.log1p(-doubt)[:, None]
            evidence[:, unknown] = np.maximum(evidence[:, unknown], among_taught.max(axis=1) + np.log(doubt))
            chances[:, unknown] = np.maximum(chances[:, unknown], found.doubt)
            yield from zip(_spans(found, stored, times, rate), weight * evidence, chances, strict=True)

    def decided() -> Iterator[Span]:
        for _, segment in groupby(heard(), lambda item: item[0].segment):
            viterbi, waiting = Viterbi(stays), deque[tuple[Span, Array]]()
            for span, evidence, chances in segment:
                viterbi.add(evidence)
                waiting.append((span, chances))
                if len(waiting) > most:
                    yield from (
                        answer(*waiting.popleft(), state) for state in viterbi.decide(len(waiting) - least)
                    )
            yield from (answer(*waiting.popleft(), state) for state in viterbi.decide(len(waiting)))

    def answer(span: Span, chances: Array, state: int) -> Span:
        confidence = float(chances[state]) if stored.is_classifier else span.confidence
        return span._replace(label=labels[state], confidence=confidence)

    return decided()
