"""Reading and scoring from Python."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common.errors import FedsenseError
from common.names import distinct_labels, grouped, label_key
from common.options import given
from common.settings import Settings
from fedsense.config.resolve import parse_settings
from fedsense.model import evaluating
from fedsense.model.model import Model, load_model
from fedsense.model.reading import open_study
from fedsense.recordings.files import Person, by_person
from fedsense.recordings.index import UNWORN
from fedsense.recordings.layout.label_files import with_label_path
from fedsense.recordings.notes import noting_warnings, warn
from fedsense.recordings.signal import Reading, Signal
from fedsense.recordings.study import Location, agreed_signals, list_source


def read(path: Location, **settings: Any) -> pd.DataFrame:
    """Return a file's or a folder's signal, mended, joined and resampled, before it is cut into windows.

    The columns are `device`, `recording`, `time`, `label` and one for each channel; and after `device`,
    `participant`, where devices hold several people. `time` is in seconds on
    the recording's own clock, since 1970 if that gives dates. `attrs["sample_rate"]` is the rate. `settings`
    are those of a run, with underscores. What was left out or mended gives a `UserWarning`.
    """
    parse_settings(settings)
    place = Path(path).expanduser().absolute()
    chosen = Settings.parse(with_label_path(given(settings), place if place.is_dir() else place.parent))
    listed = list_source(path, chosen)
    signals, shared, channels, misfits = agreed_signals(by_person(listed.files), chosen, Reading())
    for signal in signals.values():
        signal.require_whole()
    if misfits:
        raise FedsenseError(grouped(misfits.values())[0])
    remarks = grouped(each for signal in signals.values() for each in signal.index.findings.warnings)
    for text in (*listed.problems, *listed.remarks, *remarks):
        warn(text)
    classes = distinct_labels(name for signal in signals.values() for name in signal.index.classes)
    parts = [
        part for person, signal in signals.items() for part in _frames(person, signal, channels, classes)
    ]
    frame = pd.concat(parts, ignore_index=True)
    if not any(person.participant for person in signals):
        del frame["participant"]
    frame.attrs["sample_rate"] = shared.sample_rate
    return frame


def _frames(
    person: Person, signal: Signal, channels: tuple[str, ...], classes: tuple[str, ...]
) -> Iterator[pd.DataFrame]:
    """Yield the worn time, with its labels spelt as in `classes`."""
    spellings = {label_key(name): name for name in classes}
    labels = np.array([*(spellings[label_key(name)] for name in signal.index.classes), None], object)
    names = np.array([facts.name for facts in signal.index.findings.recordings], object)
    for block in signal.blocks():
        facts = {
            "device": np.full(len(block.times), person.device, object),
            "participant": np.full(len(block.times), person.name, object),
            "recording": names[block.recordings],
            "time": block.times,
            "label": labels[block.labels.clip(-1)],
        }
        values = pd.DataFrame(block.values, columns=list(channels))
        yield pd.concat([pd.DataFrame(facts), values], axis=1)[block.labels != UNWORN]


def evaluate(
    model: Model | Location, source: Location | pd.DataFrame, *, smooth: float = 0, **settings: Any
) -> dict[str, Any]:
    """Score a model on labelled recordings, and return what `fedsense evaluate --json` prints.

    `source` is a folder, a file or a DataFrame. `settings` say how to read it, where that differs from the
    training data. Each of the result's `warnings` is a `UserWarning` too.
    """
    loaded = model if isinstance(model, Model) else load_model(model)
    with noting_warnings() as said:
        study = open_study(loaded._stored, source, settings)
        found = evaluating.evaluate(loaded, study, smooth)
    return found | {"warnings": said}
