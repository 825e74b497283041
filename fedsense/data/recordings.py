"""Recordings as a source of devices."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from common.arrays import digest
from common.device_data import DeviceData
from common.errors import FedsenseError
from common.names import fold, grouped
from common.options import Options, Overrides
from common.settings import Settings
from common.store.cache import Cache
from fedsense.data.device import SOLE, Device, DeviceLoader
from fedsense.data.own_clock import clock_ratio
from fedsense.data.private import windows_class
from fedsense.data.training_windows import TrainingWindows
from fedsense.recordings.files import FRAME_LIST, Person, RecordingFile, by_device, by_person
from fedsense.recordings.layout.listing import existing, list_frame
from fedsense.recordings.layout.snapshot import Snapshot, as_of_now, listed_once
from fedsense.recordings.layout.withdrawn import Withdrawn
from fedsense.recordings.signal import Signal
from fedsense.recordings.study import agreed_signals, left_out, list_folder, taking_part

if TYPE_CHECKING:
    import pandas as pd

POOLED = "all"  # the one client of num-clients=1


def _folder(settings: Settings) -> Path:
    return existing(settings.data_dir, "recordings")


def _sound_files(settings: Settings, device: str | None) -> list[RecordingFile]:
    listed = list_folder(_folder(settings), settings, device)
    if listed.problems:
        raise FedsenseError(listed.problems[0])
    for text in listed.remarks if device else ():  # a simulation's launcher says them
        logging.getLogger("fedsense").warning(text)
    return listed.files


@contextmanager
def _files(
    settings: Settings, snapshot: Snapshot | None, device: str | None = None
) -> Iterator[list[RecordingFile]]:
    folder = _folder(settings)
    if snapshot is None or (folder / FRAME_LIST).exists():
        yield _sound_files(settings, device)
        return
    with listed_once(
        snapshot, folder, Cache(settings.cache_dir), lambda: _sound_files(settings, device)
    ) as files:
        withdrawn = Withdrawn()  # perhaps since the run began
        staying = [file for file in files if not withdrawn.has(file)]
        if not staying:
            raise FedsenseError(f"{folder} has no recordings but those of people who have withdrawn.")
        yield staying


def training_windows(files: Sequence[RecordingFile], settings: Settings) -> TrainingWindows:
    """Return a person's windows. At a site, a file that cannot be read costs only that file."""
    kind = windows_class(settings)
    signal = Signal.read(files, settings, kind.reading)
    if not files[0].participant:
        signal.require_whole()
    return kind(signal, settings)


def _version(files: Sequence[RecordingFile], settings: Settings) -> str:
    return json.dumps([file.as_entry() for file in as_of_now(files, Cache(settings.cache_dir))])


def _load(device: str, settings: Settings, participant: str, version: str) -> DeviceData:
    files = [RecordingFile.below(_folder(settings), **entry) for entry in json.loads(version)]
    return training_windows(files, settings).as_data(device, participant)


def _device(name: str, files: list[RecordingFile], settings: Settings) -> Device:
    ratio = partial(clock_ratio, files, settings)
    if name != files[0].device or not any(file.participant for file in files):
        device = Device(
            name, {SOLE: _version(files, settings)}, partial(_load, name, settings), clock_ratio=ratio
        )
        _ = device.first
        return device
    kind = windows_class(settings)
    signals, shared, _, misfits = agreed_signals(by_person(files), settings, kind.reading)
    versions = {}
    causes = [*misfits.values()]
    for person, signal in signals.items():
        causes += signal.index.findings.problems
        if signal.index.findings.recordings and person not in misfits:
            try:
                kind(signal, shared).require_some()
                versions[person.name] = _version(signal.files, settings)
            except FedsenseError as error:
                causes.append((signal.name, str(error)))
    if not versions:
        raise FedsenseError(grouped(causes)[0])
    return Device(
        name,
        versions,
        partial(_load, name, shared),
        digest=digest([(f.digest, f.name, f.participant) for own in signals.values() for f in own.files]),
        notes=tuple(grouped((each, left_out(each, cause)) for each, cause in causes)),
        withdrawn=tuple(Withdrawn().names_in([_folder(settings), _folder(settings) / name])),
        clock_ratio=ratio,
    )


def _clients(
    files: list[RecordingFile], settings: Settings
) -> tuple[dict[str, list[RecordingFile]], Settings]:
    people, settings = taking_part(by_person(files), settings)
    files = [file for own in people.values() for file in own]
    devices = by_device(files)
    if settings.num_clients == 1 and len(devices) > 1:
        devices = {POOLED: files}
    if settings.num_clients not in (None, len(devices)):
        raise FedsenseError(
            f"{settings.data_dir} holds {len(devices)} devices, and each is a client, but "
            f"{settings.num_clients} were asked for. Leave num-clients at auto; give flwr run "
            f'--federation-config "num-supernodes={len(devices)}".'
        )
    return devices, settings


def cache_frame(frame: "pd.DataFrame", settings: Settings) -> None:
    """Read a DataFrame into the cache, and list it in `data-dir`. Every engine's processes find it so."""
    from fedsense.recordings.layout.frames import frame_recordings

    files = frame_recordings(frame)
    (_folder(settings) / FRAME_LIST).write_text(json.dumps([file.as_entry() for file in files]))
    devices, settings = _clients(list_frame(files, settings).files, settings)
    people = {Person(POOLED): devices[POOLED]} if POOLED in devices else by_person(chain(*devices.values()))
    for signal in agreed_signals(people, settings, windows_class(settings).reading).signals.values():
        signal.require_whole()


class RecordingsSource:
    """In simulation, each device in the folder is a client. One client takes them all."""

    # The papers have no J for these. People move differently, so an activity needs several clusters.
    defaults: ClassVar[Overrides] = {"num-clusters": 24}
    options = Options

    def remarks(self, settings: Settings) -> list[str]:
        return list_folder(_folder(settings), settings).remarks

    def withdrawn(self, settings: Settings) -> list[str]:
        folder = settings.data_dir
        return Withdrawn().names_in([folder]) if folder else []

    def simulate(
        self, settings: Settings, snapshot: Snapshot | None, *, for_features: bool
    ) -> dict[str, DeviceLoader]:
        with _files(settings, snapshot) as files:
            devices, settings = _clients(files, settings)
        return {device: partial(_device, device, own, settings) for device, own in devices.items()}

    def on_device(
        self, settings: Settings, device: str, snapshot: Snapshot | None, *, for_features: bool
    ) -> Device:
        if settings.holdout_fold:
            raise FedsenseError("holdout-fold is for simulations. On a fleet, set holdout-devices.")
        # The server's settings must not single out a person.
        if settings.holdout_devices:
            is_held = fold(device) in map(fold, settings.holdout_devices)
            settings = settings.model_copy(update={"holdout_devices": (device if is_held else "/",)})
        with _files(settings, snapshot, device) as files:
            return _device(device, files, settings)
