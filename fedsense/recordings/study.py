"""The participants of a folder, a file or a DataFrame, and the one way from them to their signals."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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


def with_owners(listed: Listing, settings: Settings) -> Listing:
    if all(file.role == "table" for file in listed.files):  # and so no table reader need be loaded
        return listed
    from fedsense.recordings.labels import owners

    return owners.with_owners(listed, settings)


def list_folder(folder: Path, settings: Settings, device: str | None = None) -> Listing:
    """Return a folder's files. With `device`, the folder is that device's own."""
    listed = with_owners(find_recordings(folder, settings, device), settings)
    refuse_if_all_short(listed.files, settings)
    return listed


def list_source(source: "Location | pd.DataFrame", settings: Settings) -> Listing:
    """Return the recordings of a folder, a file or a DataFrame."""
    if not isinstance(source, str | PathLike):
        from fedsense.recordings.layout.frames import frame_recordings

        return with_owners(list_frame(frame_recordings(source), settings), settings)
    path = Path(source).expanduser().absolute()
    if not path.exists():
        raise FedsenseError(f"Cannot read {source}: No such file or directory.")
    listed = find_recordings(path, settings) if is_folder(path) else Listing(single_file(path, settings))
    return with_owners(listed, settings)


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

    def __init__(self, people: People, listed: Listing, settings: Settings, reading: Reading) -> None:
        self.people = people
        self.listed = listed
        self.settings = settings
        self._reading = reading

    def signals(
        self,
        *,
        needs_labels: bool,
        may_lack_files: bool = False,
        before: Callable[[Sequence[RecordingFile]], object] = len,
    ) -> Iterator[tuple[Person, Signal]]:
        """Yield each participant's signal. The warnings come together, once the last has been read.

        It is an error if nobody has a whole window. A reading `before` may spare this one its parsing.
        """
        for text in (*self.listed.problems, *self.listed.remarks):
            warn(text)
        remarks: list[Remark] = []
        short: list[Remark] = []
        has_windows = False
        for number, (person, files) in enumerate(self.people.items(), 1):
            before(files)
            signal = self.signal_of(files, needs_labels=needs_labels)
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

    def signal_of(self, files: Sequence[RecordingFile], *, needs_labels: bool) -> Signal:
        """Return one participant's. Labels that are not needed must not cost a file."""
        signal = Signal.read(files, self.settings, self._reading)
        if needs_labels or not signal.index.findings.problems:
            return signal
        tables = [replace(file, label=None) for file in files if file.role == "table"]
        plain = Signal.read(
            tables, self.settings.replace(label_column="none", label_file="none"), self._reading
        )
        return min(signal, plain, key=lambda own: len(own.index.findings.problems))


def left_out(name: str, cause: str) -> str:
    return f"{cause} It is left out." if name in cause else f"{name} is left out: {cause}"
