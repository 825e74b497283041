"""The participants of a folder, a file or a DataFrame, and the one way from them to their signals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from common.errors import FedsenseError
from common.names import channel_difference, fold, grouped, require_among
from common.settings import FOLDS, Settings
from common.store.cache import Cache
from fedsense.recordings.agreement import agreed, commonest, sharing_advice
from fedsense.recordings.brevity import refuse_if_all_short
from fedsense.recordings.files import Person, RecordingFile
from fedsense.recordings.index import Remark
from fedsense.recordings.layout.listing import Listing, find_recordings, list_frame, single_file
from fedsense.recordings.layout.walking import is_folder
from fedsense.recordings.notes import warn
from fedsense.recordings.signal import Reading, Signal

if TYPE_CHECKING:
    import pandas as pd

Location = str | PathLike[str]
People = Mapping[Person, Sequence[RecordingFile]]
WORTH_PROCESSES = 2**26  # bytes of files
PRUNED_FROM = 2**26  # bytes of one signal


def list_folder(folder: Path, settings: Settings, device: str | None = None) -> Listing:
    """Return a folder's files. With `device`, the folder is that device's own."""
    listed = find_recordings(folder, settings, device)
    refuse_if_all_short(listed.files, settings)
    return listed


def list_source(source: "Location | pd.DataFrame", settings: Settings) -> Listing:
    """Return the recordings of a folder, a file or a DataFrame."""
    if not isinstance(source, str | PathLike):
        from fedsense.recordings.layout.frames import frame_recordings

        return list_frame(frame_recordings(source), settings)
    path = Path(source).expanduser().absolute()
    if not path.exists():
        raise FedsenseError(f"Cannot read {source}: No such file or directory.")
    return find_recordings(path, settings) if is_folder(path) else Listing(single_file(path, settings))


def is_named(person: Person, names: Iterable[str]) -> bool:
    """Return whether one of some names is a person's, or their device's."""
    return not {fold(person.device), fold(person.name), fold(str(person))}.isdisjoint(map(fold, names))


def taking_part(people: People, settings: Settings) -> tuple[People, Settings]:
    """Return the people whose devices are not excluded, and settings that name a fold's people."""
    devices = dict.fromkeys(person.device for person in people)
    strangers = [name for name in settings.holdout_devices if not any(is_named(p, [name]) for p in people)]
    require_among(devices, "holdout-devices", strangers)
    require_among(devices, "exclude-devices", settings.exclude_devices)
    kept = {person: files for person, files in people.items() if not settings.excludes(person.device)}
    if not kept:
        raise FedsenseError("exclude-devices leaves no device.")
    if not settings.holdout_fold:
        return kept, settings
    if settings.holdout_devices or len(kept) < FOLDS:
        raise FedsenseError(f"holdout-fold needs at least {FOLDS} devices, and no holdout-devices.")
    held = tuple(map(str, kept))[settings.holdout_fold - 1 :: FOLDS]
    return kept, settings.model_copy(update={"holdout_devices": held})


def read_signals(people: People, settings: Settings, reading: Reading) -> dict[Person, Signal]:
    """Return everybody's signal. Those that are not in the cache are parsed on all cores."""
    read = partial(Signal.read, settings=settings, reading=reading)
    unread = [
        files
        for files in people.values()
        if files[0].frame is None and not Signal.is_cached(files, settings, reading)
    ]
    size = sum(file.path.stat().st_size for files in unread for file in files if file.path.exists())
    if len(unread) > 1 and size > WORTH_PROCESSES:
        from loky import ProcessPoolExecutor, cpu_count

        with ProcessPoolExecutor(min(cpu_count(), len(unread))) as pool:
            for _ in pool.map(read, unread):
                pass
    return {person: read(files) for person, files in people.items()}


class Agreed(NamedTuple):
    """Signals with the `settings` and `channels` that most have. `misfits` says why some cannot."""

    signals: dict[Person, Signal]
    settings: Settings
    channels: tuple[str, ...] = ()
    misfits: Mapping[Person, Remark] = {}


def agreed_signals(people: People, settings: Settings, reading: Reading) -> Agreed:
    """Return the signals at the rate and in the units that a roll call would agree on."""
    signals = read_signals(people, settings, reading)
    forms = {person: own.index.form for person, own in signals.items() if own.index.findings.recordings}
    if not forms:
        return Agreed(signals, settings)
    usual = commonest(list(forms.values()))
    shared = agreed(settings, list(forms.values()))
    misfits = {}
    for person, form in forms.items():
        if not form.fits(shared):
            own = shared if form.is_like(usual) else shared.replace(channels=settings.channels)
            signals[person] = Signal.read(signals[person].files, own, reading)
        signal = signals[person]
        difference = channel_difference(signal.index.channels, usual.channels)
        if difference and signal.index.findings.recordings:
            advice = sharing_advice(list(forms.values()))
            misfits[person] = (signal.name, f"{signal.name}: {difference}. {advice}".strip())
    return Agreed(signals, shared, usual.channels, misfits)


class Study:
    """Some participants' files, which a model or a diary goes through one participant at a time."""

    def __init__(self, people: People, remarks: Sequence[str], settings: Settings, reading: Reading) -> None:
        self.people = people
        self.settings = settings
        self._remarks = remarks
        self._reading = reading

    def signals(self, *, needs_labels: bool, may_lack_files: bool = False) -> Iterator[tuple[Person, Signal]]:
        """Yield each participant's signal. The warnings come together, once the last has been read.

        It is an error if nobody has a whole window.
        """
        for text in self._remarks:
            warn(text)
        remarks: list[Remark] = []
        short: list[Remark] = []
        has_windows = False
        for number, (person, files) in enumerate(self.people.items(), 1):
            signal = Signal.read(files, self.settings, self._reading)
            if signal.index.findings.problems and not needs_labels:
                signal = min(
                    signal, self._without_labels(files), key=lambda own: len(own.index.findings.problems)
                )
            if not may_lack_files:
                signal.require_whole()
            remarks += [(name, left_out(name, cause)) for name, cause in signal.index.findings.problems]
            remarks += signal.index.findings.warnings
            own_short = signal.too_short(self.settings.window)
            has_windows |= len(own_short) < len(signal.index.findings.recordings)
            short += own_short
            if number == len(self.people):
                for text in grouped(remarks + short * has_windows):
                    warn(text)
                if not has_windows:
                    raise FedsenseError(
                        [*grouped(short), "No recording could be read. The warnings say why."][0]
                    )
            yield person, signal
            if signal.rows.size > PRUNED_FROM:
                Cache(self.settings.cache_dir).prune()

    def _without_labels(self, files: Sequence[RecordingFile]) -> Signal:
        tables = [replace(file, label=None) for file in files if file.role == "table"]
        return Signal.read(
            tables, self.settings.replace(label_column="none", label_file="none"), self._reading
        )


def left_out(name: str, cause: str) -> str:
    return f"{cause} It is left out." if name in cause else f"{name} is left out: {cause}"
