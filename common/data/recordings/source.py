"""Recordings as a source of devices."""

from functools import partial
from typing import ClassVar

from common.data.archive import existing
from common.data.device_data import DeviceData, DeviceLoader
from common.data.recordings.device import Recordings
from common.data.recordings.files import RecordingFile, by_device, find_recordings
from common.errors import FedsenseError
from common.names import fold, listing
from common.settings import Overrides, Settings


def device_files(settings: Settings) -> tuple[dict[str, list[RecordingFile]], list[str]]:
    """Return each device's files under `data-dir`, and the names of the tables that were passed over."""
    files, passed_over = find_recordings(existing(settings.data_dir, "recordings"), settings.file_pattern)
    return by_device(files), passed_over


def check_holdout(devices: list[str], settings: Settings) -> None:
    """Refuse `holdout-devices` that are not among `devices`."""
    if strangers := [name for name in settings.holdout_devices if fold(name) not in map(fold, devices)]:
        raise FedsenseError(
            f"holdout-devices names {listing(strangers)}, but the devices are: {listing(devices, 20)}."
        )


def _load(files: list[RecordingFile], device: str, settings: Settings) -> DeviceData:
    return Recordings(files, settings).as_device(device)


class RecordingsSource:
    """In simulation, each device in the folder is a client. One client takes them all."""

    # Several clusters for each activity: people move differently, and a cluster takes one name.
    defaults: ClassVar[Overrides] = {"num-clusters": 24, "anchor": 0.75, "device-prior": 0}

    def simulate(self, settings: Settings, *, for_features: bool) -> dict[str, DeviceLoader]:
        devices, _ = device_files(settings)
        check_holdout(list(devices), settings)
        if settings.num_clients == 1 and len(devices) > 1:
            devices = {"all": [file for files in devices.values() for file in files]}
        if settings.num_clients not in (None, len(devices)):
            raise FedsenseError(
                f"{settings.data_dir} holds {len(devices)} devices, "
                f"and each is a client, but {settings.num_clients} "
                "were asked for. Leave num-clients at auto; give flwr run "
                f'--federation-config "num-supernodes={len(devices)}".'
            )
        return {device: partial(_load, files, device, settings) for device, files in devices.items()}

    def on_device(self, settings: Settings, device: str, *, for_features: bool) -> DeviceData:
        files, _ = find_recordings(existing(settings.data_dir, "recordings"), settings.file_pattern, device)
        return _load(files, device, settings)
