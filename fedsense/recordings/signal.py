"""One participant's samples, with their labels, their wear and their account. Every command reads this."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import BinaryIO, NamedTuple

import numpy as np

from common.arrays import Array, blocks
from common.device_data import Times
from common.errors import FedsenseError
from common.names import grouped, listing
from common.sensors import AS_RECORDED
from common.settings import RecordingOptions, Settings
from common.store.atomic import replacing
from common.store.cache import Cache, Entry, mark_used
from common.store.row_file import RowFile
from fedsense.recordings.files import RecordingFile
from fedsense.recordings.index import START_TIME, RecordingFacts, Remark, SignalIndex
from fedsense.recordings.layout.snapshot import as_of_now, changed
from fedsense.recordings.windows import Stretches, Windows

# The settings that decide how a file is read.
_OTHERS = ("file-pattern", "placement", "cross-validate", "holdout-fraction", "holdout-devices")
READING_KEYS = ("sample-rate", *(key for key in RecordingOptions.own_keys() if key not in _OTHERS))
BLOCK_ROWS = 2**18
DERIVED_FROM = 2**22  # bytes


@dataclass(frozen=True)
class Reading:
    """What decides a signal beside its files: the settings under `keys`, and a `rate` that overrules theirs.

    The `parser` is named as text, since a warm cache needs no table reader.
    """

    rate: float | None = None
    parser: str = "fedsense.recordings.parsing:Parser"
    keys: tuple[str, ...] = READING_KEYS


class Excerpt(NamedTuple):
    """Some rows. `times` are in seconds on each one's recording's clock, since 1970 if that has dates."""

    times: Array
    values: Array
    labels: Array
    recordings: Array


class FileTime(NamedTuple):
    """A range within one recording, in microseconds since its first row, and the stretch it begins in."""

    recording: RecordingFacts
    start: float
    end: float
    stretch: int


@dataclass(frozen=True)
class Signal:
    """`rows` stay in the cache until they are asked for. `index` says what each is.

    Files that cannot be read are missing from it, and are among the problems in its index's findings.
    """

    files: Sequence[RecordingFile]
    index: SignalIndex
    rows: RowFile

    @classmethod
    def read(cls, files: Sequence[RecordingFile], settings: Settings, reading: Reading) -> "Signal":
        """Return the signal of some files, which are parsed only if it is not in the cache."""
        cache = Cache(settings.cache_dir).of(files[0].person.name)
        files = as_of_now(files, cache)
        # A model's rate is usually the settings' too, and its signal then the one that training has cached.
        reading = replace(reading, rate=None) if reading.rate == settings.sample_rate else reading
        for earlier in _cached_alike(files, settings, reading, cache):
            signal = cls.read(files, earlier, reading)
            form = signal.index.form
            is_alike = earlier.channels == settings.channels or form.channels == settings.channels
            if is_alike and form._replace(channels=settings.channels).fits(settings):
                return signal
        key = _cache_key(files, settings, reading)
        path = cache.path("signal", key, ".rows")

        def parse() -> Entry:
            file = changed(files)
            if file:
                raise FedsenseError(f"{file.name} has changed since the roll call, and not only at its end.")
            with replacing(path) as output:
                index: SignalIndex = cls._derived(files, settings, reading, output) or (
                    resolve_name(reading.parser)(files, settings, reading.rate, output).parse()
                )
            return index.to_entry()

        # A problem may be mended without touching a file, as by installing an extra.
        entry = cache.fetch("signal", key, parse, is_kept=lambda entry: not entry[1]["findings"]["problems"])
        index = SignalIndex.from_entry(entry)
        rows = RowFile(path, (index.row_count, len(index.channels)), "float32")
        if not rows.is_whole():
            parse()
        mark_used(path)
        return cls(files, index, rows)

    @classmethod
    def _derived(
        cls, files: Sequence[RecordingFile], settings: Settings, reading: Reading, output: BinaryIO
    ) -> SignalIndex | None:
        """Long files of a sensor are parsed once as they are, whatever a model needs of them."""
        own = settings.replace(channels=(), units=(), sample_rate=None)
        size = sum(file.size or 0 for file in files if file.format == "binary")
        is_plain = (own, reading) == (settings, Reading())
        if size < DERIVED_FROM or is_plain or reading.parser != Reading().parser:
            return None
        plain = cls.read(files, own, Reading())
        index = plain.index
        is_binary = all(files[facts.files[0]].format == "binary" for facts in index.findings.recordings)
        rate = reading.rate or settings.sample_rate or index.rate
        if is_binary and index.row_count and not index.findings.problems and rate <= 2 * index.rate:
            from fedsense.recordings.derived import derived

            with suppress(FedsenseError):  # parsing will say which channel is missing
                return derived(index, plain.rows, settings, rate, output)
        return None

    @staticmethod
    def is_cached(files: Sequence[RecordingFile], settings: Settings, reading: Reading) -> bool:
        """Return whether `read` will most likely parse nothing."""
        cache = Cache(settings.cache_dir).of(files[0].person.name)
        files = as_of_now(files, cache)
        is_there = cache.path("signal", _cache_key(files, settings, reading)).exists()
        return is_there or any(_cached_alike(files, settings, reading, cache))

    @property
    def name(self) -> str:
        """Its recordings, for a message."""
        return listing((facts.name for facts in self.index.findings.recordings), 3)

    def require_whole(self) -> None:
        """Raise the first problem, if a file could not be read."""
        if self.index.findings.problems:
            raise FedsenseError(grouped(self.index.findings.problems)[0])

    def blocks(self) -> Iterator[Excerpt]:
        """Yield all rows, a few megabytes at a time."""
        for block in blocks(self.index.row_count, BLOCK_ROWS):
            yield self._excerpt(np.arange(block.start, block.stop))

    def between(self, start: float, end: float) -> Excerpt:
        """Return the rows from `start` until `end`, in an `Excerpt`'s times. No others are read."""
        index = self.index
        # Half a microsecond keeps a row whose own time was given.
        offsets = (np.c_[[1e6 * start, 1e6 * end]] - 0.5 - index.starts) * (index.rate / 1e6)
        firsts, ends = index.first_rows + np.ceil(offsets).clip(0, index.lengths).astype(np.int64)
        ranges = map(np.arange, firsts[ends > firsts], ends[ends > firsts])
        return self._excerpt(np.concatenate([np.empty(0, np.int64), *ranges]))

    def _excerpt(self, rows: Array) -> Excerpt:
        index = self.index
        at = index.stretch_of(rows)
        times = index.starts[at] + np.rint((rows - index.first_rows[at]) * 1e6 / index.rate)
        return Excerpt(times / 1e6, self.rows[rows], index.labels[at], index.recordings[at])

    def windows(self, length: int, stride: int, *, by_label: bool = False) -> Windows:
        """Cut each segment into windows; with `by_label`, afresh at each change of label.

        Their times go on from their segment's first recording, whatever files follow. `in_files` undoes that.
        """
        index = self.index
        is_first = index.begins_segment | (by_label & (np.diff(index.labels, prepend=0) != 0))
        segments = index.segments[is_first]
        times = Times(
            self._segment_times[is_first], index.recordings[index.begins_segment][segments], segments
        )
        found = Windows.cut(
            self.rows, Stretches(index.first_rows[is_first], times), length, stride, index.rate
        )
        return replace(found, times=replace(found.times, starts=np.rint(found.times.starts)))

    def segment_ranges(self) -> list[tuple[float, float]]:
        """Return each segment's start and end, in the times of its windows."""
        index = self.index
        starts = self._segment_times[index.begins_segment]
        rows = np.diff(index.first_rows[index.begins_segment], append=index.row_count)
        return list(zip(starts.tolist(), (starts + rows * 1e6 / index.rate).tolist(), strict=True))

    def in_files(self, segment: int, start: float, end: float) -> Iterator[FileTime]:
        """Yield a range of a segment's time in its recordings' own times, cut where one follows another."""
        parts = self._parts[segment]
        at = max(bisect_right(parts, start, key=lambda part: part[0]) - 1, 0)
        while start < end:
            _, recording, shift, stretch = parts[at]
            at += 1
            until = min(end, parts[at][0]) if at < len(parts) else end
            yield FileTime(recording, start + shift, until + shift, stretch)
            start = until

    @cached_property
    def _segment_times(self) -> Array:
        """Each stretch's start, counted on from that of its segment."""
        index = self.index
        firsts = np.flatnonzero(index.begins_segment)[index.segments]
        rows = index.first_rows - index.first_rows[firsts]
        return np.asarray(index.stretches[firsts, START_TIME] + np.rint(rows * 1e6 / index.rate))

    @cached_property
    def _parts(self) -> dict[int, list[tuple[float, RecordingFacts, float, int]]]:
        """For each segment: when each recording takes over, and how far its own times lie from those."""
        index = self.index
        segments = index.segments
        parts: dict[int, list[tuple[float, RecordingFacts, float, int]]] = {}
        for at in np.flatnonzero(index.begins_segment | (np.diff(index.recordings, prepend=-1) != 0)):
            start = float(self._segment_times[at])
            recording = index.findings.recordings[index.recordings[at]]
            shift = float(index.stretches[at, START_TIME]) - start
            parts.setdefault(int(segments[at]), []).append((start, recording, shift, int(at)))
        return parts

    def too_short(self, window: int, *, by_label: bool = False) -> list[Remark]:
        """Say which recordings give no window, and why."""
        index = self.index
        segments = self.windows(window, max(index.row_count, 1), by_label=by_label).times.segments
        is_used = np.isin(index.segments, segments)
        notes = []
        for number in np.setdiff1d(np.arange(len(index.findings.recordings)), index.recordings[is_used]):
            facts = index.findings.recordings[number]
            if facts.rows < window:
                why = f"it is shorter than a window, with {facts.rows} of {window} rows at {index.rate:g} Hz"
            elif number not in index.recordings:
                why = "all of it is left out"
            else:
                why = f"gaps {'or label changes ' * by_label}leave no {window} rows in a row"
            if facts.empty_cells:
                why += f" (empty cells in {listing(facts.empty_cells)}; channels can leave a column out)"
            notes.append((facts.name, f"{facts.name} gives no window: {why}."))
        return notes


def _cached_alike(
    files: Sequence[RecordingFile], settings: Settings, reading: Reading, cache: Cache
) -> Iterator[Settings]:
    """The roll call reads the files as they are, and then usually fixes the run's rate and units at that."""
    both: dict[str, object] = {"units": (), "sample_rate": None}
    for left in (both, both | {"channels": ()}, {"units": ()}, {"sample_rate": None}):
        earlier = settings.model_copy(update=left)
        is_alike = earlier != settings and (AS_RECORDED in earlier.units) == (AS_RECORDED in settings.units)
        if is_alike and cache.path("signal", _cache_key(files, earlier, reading)).exists():
            yield earlier


def _cache_key(files: Sequence[RecordingFile], settings: Settings, reading: Reading) -> object:
    flat = settings.flat()
    fields = [
        (f.digest, f.name, f.person, f.is_assumed, f.label, f.sensor, f.recording, f.role, f.owner_column)
        for f in files
    ]
    return fields, [flat[key] for key in reading.keys], reading.rate, reading.parser
