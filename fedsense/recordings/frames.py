"""`fedsense.read`: recordings as training sees them."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from common.errors import FedsenseError
from common.names import channel_difference, distinct_labels, grouped, label_key
from common.settings import Settings
from fedsense.recordings.agreement import agreed, commonest, sharing_advice
from fedsense.recordings.device import Recordings
from fedsense.recordings.files import by_device
from fedsense.recordings.index import FIRST_ROW, LABEL, LEFT_OUT, RECORDING, START_TIME
from fedsense.recordings.layout.listing import Listing, find_recordings, single_file
from fedsense.recordings.layout.walking import is_folder


def read_recordings(place: Path, chosen: Settings) -> pd.DataFrame:
    """Return a file's or a folder's signal. What was left out or mended gives a `UserWarning`."""
    listed = find_recordings(place, chosen) if is_folder(place) else Listing(single_file(place, chosen))
    devices = {device: Recordings(files, chosen) for device, files in by_device(listed.files).items()}
    forms = [found.index.form for found in devices.values()]
    usual, shared = commonest(forms), agreed(chosen, forms)
    for device, found in devices.items():
        form = found.index.form
        if (difference := channel_difference(form.channels, usual.channels)) and not form.is_like(usual):
            raise FedsenseError(f"Device {device}: {difference}. {sharing_advice(forms)}".strip())
        if not form.fits(shared):
            devices[device] = Recordings(found.files, shared)
    rate, channels = shared.sample_rate, usual.channels
    remarks = grouped(each for found in devices.values() for each in found.index.findings.warnings)
    for text in (*listed.problems, *listed.remarks, *remarks):
        warnings.warn(text, stacklevel=3)
    spellings = {
        label_key(name): name
        for name in distinct_labels(n for f in devices.values() for n in f.index.classes)
    }
    frames = [_frame(device, found, channels, spellings) for device, found in devices.items()]
    frame = pd.concat(frames, ignore_index=True)
    frame.attrs["sample_rate"] = rate
    return frame


def _frame(
    device: str, found: Recordings, channels: tuple[str, ...], spellings: dict[str, str]
) -> pd.DataFrame:
    index = found.index
    lengths = index.lengths
    first_rows, labels, numbers, starts = (
        index.stretches[:, column].repeat(lengths) for column in (FIRST_ROW, LABEL, RECORDING, START_TIME)
    )
    origins = np.array([facts.clock.position for facts in found.facts], np.float64)
    steps = np.rint((np.arange(index.row_count) - first_rows) * 1e6 / index.rate)
    facts = {
        "device": np.full(index.row_count, device, object),
        "recording": np.array([facts.name for facts in found.facts], object)[numbers],
        "time": (origins[numbers] + starts + steps) / 1e6,
        "label": np.array([*(spellings[label_key(name)] for name in index.classes), None, None], object)[
            labels
        ],
    }
    values = pd.DataFrame(found.windows.signal[:], columns=list(channels))
    return pd.concat([pd.DataFrame(facts), values], axis=1).iloc[np.flatnonzero(labels != LEFT_OUT)]
