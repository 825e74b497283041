"""What the page can ask for. Long work goes on in the background, and tells how far it is."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from filelock import FileLock

from common.device_data import OTHER
from common.errors import FedsenseError
from common.limits import MAX_NAME_LENGTH
from common.names import distinct_labels, fold
from common.sensors import sensors
from common.store.cache import Cache
from fedsense.model.answering import Answerer
from fedsense.model.diary.bouts import bouts_of
from fedsense.model.model import Model
from fedsense.model.prediction import UNKNOWN_LABEL
from fedsense.model.suggest import fingerprint
from fedsense.recordings.files import Person
from fedsense.recordings.index import FROZEN, OFFSET, UNWORN
from fedsense.recordings.label_book import label_name
from fedsense.recordings.labels.labelling import CLEARED, NO_ANSWER, NONE_OF_THESE
from fedsense.recordings.notes import noting_warnings
from fedsense.recordings.signal import Signal
from fedsense.recordings.study import Study
from fedsense.recordings.true_time import zone_of
from fedsense.recordings.wear import NOT_WORN
from fedsense.review.marks import CHANCE, FILE_NAME, HAND, MODEL, Change, Marks, table_at
from fedsense.review.offers import MOST_CANDIDATES, Candidate, Offer, candidates_in, offers_among
from fedsense.review.tape import Tape

Json = dict[str, Any]
KEPT_OPEN = 6  # participants


class Job:
    """Runs work that yields the share that is done."""

    def __init__(self, work: Iterator[float]) -> None:
        self._progress: float | None = 0.0
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Iterator[float]) -> None:
        try:
            with noting_warnings(is_quiet=True):
                for share in work:
                    self._progress = share
        except Exception as error:
            self._error = error
        self._progress = None

    def progress(self) -> float | None:
        """Return None once it has ended, which it is given a moment to do."""
        self._thread.join(0.15)
        if self._error:
            raise self._error
        return self._progress


@dataclass
class Opened:
    tape: Tape
    marks: Marks
    answers: list[list[object]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Desk:
    """`on_names` hears of each cluster's votes, whenever those change."""

    def __init__(self, study: Study, model: Model | None, on_names: Callable[[dict[int, str]], None]) -> None:
        self._study = study
        self._model = model
        self._on_names = on_names
        self._people = list(study.people)
        self._tables = list(dict.fromkeys(file.path.with_name(FILE_NAME) for file in study.listed.files))
        self._jobs: dict[int, Job] = {}
        self._opened: dict[int, Opened] = {}
        self._offers: list[Offer] = []
        self._offering: Job | None = None
        self._seconds: dict[int, float] = {}  # that each participant has had labelled here
        self._history: list[list[Change]] = []
        root = Cache(study.settings.cache_dir).root
        root.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(root / "review.lock")
        self._clusters = fingerprint(model._stored) if model and not model._stored.is_classifier else None

    def _signal(self, person: Person) -> Signal:
        """Without the page's own labels, so that those never cause the files to be parsed again."""
        files = [file for file in self._study.people[person] if file.path.name != FILE_NAME]
        signal = self._study.signal_of(files, needs_labels=False)
        if not signal.index.row_count:
            signal.require_whole()
            raise FedsenseError(f"{person} has no signal.")
        return signal

    def study(self) -> Json:
        tables = filter(None, map(table_at, self._tables))
        made = (each.cells["label"] for table in tables for each in table.ranges)
        names = (*(self._model._stored.names if self._model else ()), *made)
        return {
            "people": list(map(str, self._people)),
            "activities": distinct_labels(n for n in names if n and fold(n) not in (CLEARED, NONE_OF_THESE)),
            "hasModel": bool(self._model),
        }

    def _opening(self, number: int) -> Iterator[float]:
        signal = self._signal(self._people[number])
        findings = signal.index.findings
        opened = Opened(Tape(signal), Marks(signal, self._study.settings))
        opened.warnings = [text for _, text in (*findings.problems, *findings.warnings)]
        yield from (share * (0.1 if self._model else 1) for share in opened.tape.summarise())
        self._opened[number] = opened
        if not self._model:
            return
        answerer = Answerer(self._model.judge, self._model._stored, self._study.settings)
        index = signal.index
        for bout in bouts_of(signal, answerer, ""):
            first, end = bout.rows(index)
            opened.answers += [[*opened.tape.range_of(first, end), bout.span.label]] if first < end else []
            yield 0.1 + 0.9 * end / index.row_count

    def _open(self, number: int) -> Job:
        if not 0 <= number < len(self._people):
            raise FedsenseError("There is no such participant.")
        self._jobs[number] = self._jobs.pop(number) if number in self._jobs else Job(self._opening(number))
        for old in list(self._jobs)[:-KEPT_OPEN]:
            del self._jobs[old]
            self._opened.pop(old, None)
        return self._jobs[number]

    def _ready(self, number: int) -> Opened:
        job = self._open(number)
        while number not in self._opened:
            job.progress()
        return self._opened[number]

    def person(self, person: int) -> Json:
        """Until it has been read, only the progress. The model's answers follow."""
        progress = self._open(person).progress()
        if person not in self._opened:
            return {"progress": progress}
        opened = self._opened[person]
        tape = opened.tape
        index = tape.signal.index
        names = {**dict(enumerate(index.classes)), OTHER: NONE_OF_THESE, UNWORN: NOT_WORN, FROZEN: "frozen"}
        labels = np.where(index.truths == OTHER, OTHER, index.labels).tolist()
        ranges = list(
            map(tape.range_of, index.first_rows.tolist(), (index.first_rows + index.lengths).tolist())
        )
        files = [index.findings.recordings[number] for number in index.recordings]
        offset = zone_of(files[0], None).utcoffset(None)
        return {
            "progress": progress,
            "extent": [tape.start, tape.end],
            "datedUntil": tape.dated_until,
            "zone": self._study.settings.timezone,
            "offset": offset.total_seconds() if offset else int(index.stretches[0, OFFSET]) / 1e6,
            "rate": index.rate,
            "channels": index.channels,
            "sensors": list(sensors(index.channels).values()),
            "classes": index.classes,
            "files": [[*own, facts.name] for own, facts in zip(ranges, files, strict=True)],
            "labels": [
                [*own, names[label]] for own, label in zip(ranges, labels, strict=True) if label in names
            ],
            "answers": opened.answers if progress is None else [],
            "warnings": opened.warnings,
        }

    def view(self, person: int, start: float, end: float, width: int) -> Json:
        if not (start < end and 0 < width <= 10_000):
            raise FedsenseError("That is no stretch of time.")
        return {"data": self._ready(person).tape.view(start, end, width)}

    def marks(self, person: int) -> Json:
        opened = self._ready(person)
        placed = opened.marks.placed()
        rows = sum(each.end - each.first for each in placed if fold(each.span.label or "") != CLEARED)
        self._seconds[person] = rows / opened.tape.signal.index.rate
        return {
            "marks": [[*opened.tape.range_of(each.first, each.end), each.span.label] for each in placed],
            "minutes": sum(self._seconds.values()) / 60,
        }

    def label(self, person: int, start: float, end: float, label: str, offer: int | None = None) -> Json:
        """It is on the disk before this returns."""
        name = label_name(" ".join(label.split()))
        if not name or len(name) > MAX_NAME_LENGTH or NO_ANSWER.fullmatch(name):
            raise FedsenseError(f"'{label[:40]}' cannot be an activity's name here. Choose another.")
        opened = self._ready(person)
        ranges = opened.tape.rows_between(start, end)
        if not ranges:
            raise FedsenseError("There is no signal there.")
        cells = {"label": name, "chosen": MODEL if self._model else HAND}
        offered = self._offers[offer] if offer is not None and 0 <= offer < len(self._offers) else None
        if offered and offered.person == self._people[person] and offered.output is None:
            is_within = offered.first <= ranges[0][0] and ranges[-1][1] <= offered.end
            cells["chosen"] = CHANCE if is_within else MODEL
        elif offered and self._clusters and offered.output != -1:
            cells["cluster"] = f"{self._clusters}-{offered.output}"
        with self._lock:
            self._history.append([])
            for change in opened.marks.changes(ranges, cells):
                change.apply()
                self._history[-1].append(change)
        return self._saved(person)

    def undo(self, person: int) -> Json:
        with self._lock:
            self._history = [changes for changes in self._history if changes]
            if not self._history:
                raise FedsenseError("There is nothing to undo.")
            while self._history[-1]:
                self._history[-1][-1].undone().apply()
                self._history[-1].pop()
        return self._saved(person)

    def _saved(self, person: int) -> Json:
        if self._clusters:
            votes: dict[int, Counter[str]] = {}
            for each in (
                each for table in filter(None, map(table_at, self._tables)) for each in table.ranges
            ):
                mark, _, cluster = each.cells["cluster"].partition("-")
                if mark == self._clusters and cluster.isdigit() and each.cells["label"] != CLEARED:
                    name = each.cells["label"].replace(NONE_OF_THESE, UNKNOWN_LABEL)
                    votes.setdefault(int(cluster), Counter())[name] += 1
            self._on_names({cluster: own.most_common(1)[0][0] for cluster, own in votes.items()})
        return self.marks(person)

    def _choosing(self, model: Model) -> Iterator[float]:
        candidates: list[Candidate] = []
        for number, person in enumerate(self._people):
            with suppress(FedsenseError):  # opening that participant will say why
                signal = self._signal(person)
                marked = [each[:2] for each in Marks(signal, self._study.settings).placed()]
                self._seconds[number] = sum(end - first for first, end in marked) / signal.index.rate
                most = -(-MOST_CANDIDATES // len(self._people))
                candidates += candidates_in(person, signal, model._stored, most, marked)
            yield (number + 1) / len(self._people)
        self._offers = list(offers_among(candidates, has_clusters=bool(self._clusters)))

    def offer(self, after: int) -> Json:
        """Return the next that has no label yet."""
        if not self._model:
            raise FedsenseError("Stretches are offered by a model. Give one: fedsense review MODEL DIR")
        self._offering = self._offering or Job(self._choosing(self._model))
        progress = self._offering.progress()
        if progress is not None:
            return {"progress": progress}
        for number in range(max(after + 1, 0), len(self._offers)):
            person, first, end, output = self._offers[number]
            opened = self._ready(self._people.index(person))
            if not any(each.first < end and first < each.end for each in opened.marks.placed()):
                guess = None if output is None else (*self._model.labels, UNKNOWN_LABEL)[output]
                place = {"person": self._people.index(person), "range": opened.tape.range_of(first, end)}
                return {"progress": None, "number": number, "guess": guess, **place}
        raise FedsenseError("There is nothing more to offer. Train again, and review with the new model.")
