"""Recordings as a source of devices."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import ClassVar

from common.device_data import DeviceData, DeviceLoader
from common.errors import FedsenseError
from common.names import require_among
from common.options import Options, Overrides
from common.settings import FOLDS, Settings
from common.store.cache import Cache
from fedsense.recordings.brevity import refuse_if_all_short
from fedsense.recordings.device import Recordings
from fedsense.recordings.files import RecordingFile, by_device
from fedsense.recordings.layout.listing import Listing, existing, find_recordings
from fedsense.recordings.layout.snapshot import Snapshot, listed_once


def list_folder(settings: Settings, device: str | None = None) -> Listing:
    """Return the files under `data-dir`, which with `device` is that device's own."""
    listed = find_recordings(existing(settings.data_dir, "recordings"), settings, device)
    refuse_if_all_short(listed.files, settings)
    return listed


def taking_part(
    devices: dict[str, list[RecordingFile]], settings: Settings
) -> tuple[dict[str, list[RecordingFile]], Settings]:
    """Return the devices that are not excluded, and settings that name a fold's devices."""
    require_among(devices, "holdout-devices", settings.holdout_devices)
    require_among(devices, "exclude-devices", settings.exclude_devices)
    kept = {device: files for device, files in devices.items() if not settings.excludes(device)}
    if not kept:
        raise FedsenseError("exclude-devices leaves no device.")
    if not settings.holdout_fold:
        return kept, settings
    if settings.holdout_devices or len(kept) < FOLDS:
        raise FedsenseError(f"holdout-fold needs at least {FOLDS} devices, and no holdout-devices.")
    held = tuple(kept)[settings.holdout_fold - 1 :: FOLDS]
    return kept, settings.model_copy(update={"holdout_devices": held})


def _sound_files(settings: Settings, device: str | None) -> list[RecordingFile]:
    listed = list_folder(settings, device)
    if listed.problems:
        raise FedsenseError(listed.problems[0])
    for text in listed.remarks if device else ():  # a simulation's launcher says them
        logging.getLogger("fedsense").warning(text)
    return listed.files


@contextmanager
def _files(
    settings: Settings, snapshot: Snapshot | None, device: str | None = None
) -> Iterator[list[RecordingFile]]:
    if snapshot is None:
        yield _sound_files(settings, device)
        return
    folder, cache = existing(settings.data_dir, "recordings"), Cache(settings.cache_dir)
    with listed_once(snapshot, folder, cache, lambda: _sound_files(settings, device)) as files:
        yield files


def _load(files: list[RecordingFile], device: str, settings: Settings) -> DeviceData:
    return Recordings(files, settings).as_device(device)


class RecordingsSource:
    """In simulation, each device in the folder is a client. One client takes them all."""

    # The papers have no J for these. People move differently, so an activity needs several clusters.
    defaults: ClassVar[Overrides] = {"num-clusters": 24}
    options = Options

    def remarks(self, settings: Settings) -> list[str]:
        return list_folder(settings).remarks

    def simulate(
        self, settings: Settings, snapshot: Snapshot | None, *, for_features: bool
    ) -> dict[str, DeviceLoader]:
        with _files(settings, snapshot) as files:
            devices = by_device(files)
        devices, settings = taking_part(devices, settings)
        if settings.num_clients == 1 and len(devices) > 1:
            devices = {"all": [file for file in files if file.device in devices]}
        if settings.num_clients not in (None, len(devices)):
            raise FedsenseError(
                f"{settings.data_dir} holds {len(devices)} devices, and each is a client, but "
                f"{settings.num_clients} were asked for. Leave num-clients at auto; give flwr run "
                f'--federation-config "num-supernodes={len(devices)}".'
            )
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
