"""Recordings as a source of devices."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from common.device_data import DeviceData, DeviceLoader
from common.errors import FedsenseError
from common.options import Options, Overrides
from common.settings import Settings
from common.store.cache import Cache
from fedsense.data.training_windows import TrainingWindows
from fedsense.data.under_noise import windows_class
from fedsense.recordings.files import FRAME_LIST, RecordingFile, by_device
from fedsense.recordings.layout.listing import existing, list_frame
from fedsense.recordings.layout.snapshot import Snapshot, listed_once
from fedsense.recordings.signal import Signal
from fedsense.recordings.study import Devices, agreed_signals, list_folder, taking_part

if TYPE_CHECKING:
    import pandas as pd


def _sound_files(settings: Settings, device: str | None) -> list[RecordingFile]:
    listed = list_folder(existing(settings.data_dir, "recordings"), settings, device)
    if listed.problems:
        raise FedsenseError(listed.problems[0])
    for text in listed.remarks if device else ():  # a simulation's launcher says them
        logging.getLogger("fedsense").warning(text)
    return listed.files


@contextmanager
def _files(
    settings: Settings, snapshot: Snapshot | None, device: str | None = None
) -> Iterator[list[RecordingFile]]:
    folder = existing(settings.data_dir, "recordings")
    if snapshot is None or (folder / FRAME_LIST).exists():
        yield _sound_files(settings, device)
        return
    with listed_once(
        snapshot, folder, Cache(settings.cache_dir), lambda: _sound_files(settings, device)
    ) as files:
        yield files


def training_windows(files: Sequence[RecordingFile], settings: Settings) -> TrainingWindows:
    """Return the windows of a device's files, all of which must be readable."""
    kind = windows_class(settings)
    signal = Signal.read(files, settings, kind.reading)
    signal.require_whole()
    return kind(signal, settings)


def _load(files: Sequence[RecordingFile], device: str, settings: Settings) -> DeviceData:
    return training_windows(files, settings).as_device(device)


def _clients(files: list[RecordingFile], settings: Settings) -> tuple[Devices, Settings]:
    devices, settings = taking_part(by_device(files), settings)
    if settings.num_clients == 1 and len(devices) > 1:
        devices = {"all": [file for file in files if file.device in devices]}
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
    entries = [
        {key: getattr(file, key) for key in ("name", "device", "recording", "digest")} for file in files
    ]
    (existing(settings.data_dir, "recordings") / FRAME_LIST).write_text(json.dumps(entries))
    devices, settings = _clients(list_frame(files, settings).files, settings)
    for signal in agreed_signals(devices, settings, windows_class(settings).reading).signals.values():
        signal.require_whole()


class RecordingsSource:
    """In simulation, each device in the folder is a client. One client takes them all."""

    # The papers have no J for these. People move differently, so an activity needs several clusters.
    defaults: ClassVar[Overrides] = {"num-clusters": 24}
    options = Options

    def remarks(self, settings: Settings) -> list[str]:
        return list_folder(existing(settings.data_dir, "recordings"), settings).remarks

    def simulate(
        self, settings: Settings, snapshot: Snapshot | None, *, for_features: bool
    ) -> dict[str, DeviceLoader]:
        with _files(settings, snapshot) as files:
            devices, settings = _clients(files, settings)
        return {device: partial(_load, own, device, settings) for device, own in devices.items()}

    def on_device(
        self, settings: Settings, device: str, snapshot: Snapshot | None, *, for_features: bool
    ) -> DeviceData:
        if settings.holdout_fold:
            raise FedsenseError("holdout-fold is for simulations. On a fleet, set holdout-devices.")
        # The server's settings must not make a device read outside its own folder.
        if settings.label_file and Path(settings.label_file).expanduser().is_absolute():
            raise FedsenseError("on a real device, label-file must name a file within its data-dir.")
        with _files(settings, snapshot, device) as files:
            return _load(files, device, settings)
