"""`fedsense.read`: recordings as training sees them."""

import statistics
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from common.errors import FedsenseError
from common.names import channel_difference, distinct_names, fold, grouped
from common.settings import Settings
from fedsense.recordings.device import Recordings
from fedsense.recordings.index import FIRST_ROW, LABEL, RECORDING, START_TIME
from fedsense.recordings.layout.files import by_device
from fedsense.recordings.layout.listing import Listing, find_recordings, single_file
from fedsense.recordings.parsing import commonest_channels


def read_recordings(place: Path, chosen: Settings) -> pd.DataFrame:
    """Return a file's or a folder's signal. What was left out or mended gives a `UserWarning`."""
    listed = find_recordings(place, chosen) if place.is_dir() else Listing(single_file(place, chosen))
    devices = {device: Recordings(files, chosen) for device, files in by_device(listed.files).items()}
    rate = statistics.median_low(found.index.rate for found in devices.values())
    channels = commonest_channels([found.index.channels for found in devices.values()])
    for device, found in devices.items():
        if difference := channel_difference(found.index.channels, channels):
            raise FedsenseError(f"Device {device}: {difference}.")
        if found.index.rate != rate:
            devices[device] = Recordings(found.files, chosen.replace(sample_rate=rate))
    remarks = grouped(each for found in devices.values() for each in found.index.findings.warnings)
    for text in (*listed.remarks, *remarks):
        warnings.warn(text, stacklevel=3)
    spellings = {
        fold(name): name for name in distinct_names(n for f in devices.values() for n in f.index.classes)
    }
    frames = [_frame(device, found, channels, spellings) for device, found in devices.items()]
    frame = pd.concat(frames, ignore_index=True)
    frame.attrs["sample_rate"] = rate
    return frame


def _frame(
    device: str, found: Recordings, channels: tuple[str, ...], spellings: dict[str, str]
) -> pd.DataFrame:
    index = found.index
    lengths = np.diff(index.stretches[:, FIRST_ROW], append=index.row_count)
    first_rows, labels, numbers, starts = (
        index.stretches[:, column].repeat(lengths) for column in (FIRST_ROW, LABEL, RECORDING, START_TIME)
    )
    origins = np.array([facts.clock.position for facts in found.facts], np.float64)
    steps = np.rint((np.arange(index.row_count) - first_rows) * 1e6 / index.rate)
    facts = {
        "device": np.full(index.row_count, device, object),
        "recording": np.array([facts.name for facts in found.facts], object)[numbers],
        "time": (origins[numbers] + starts + steps) / 1e6,
        "label": np.array([*(spellings[fold(name)] for name in index.classes), None], object)[labels],
    }
    return pd.concat(
        [pd.DataFrame(facts), pd.DataFrame(found.windows.signal[:], columns=list(channels))], axis=1
    )
