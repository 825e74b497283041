"""How long a device's windows truly are, whatever the server's settings say of its files' clocks."""

from collections.abc import Sequence

from common.errors import FedsenseError
from common.settings import Settings
from fedsense.recordings.files import RecordingFile

# Any of these can make rows seem further apart than they are.
CLOCK_KEYS = ("time-column", "time-unit", "columns", "logger", "skip-rows", "sensor-column", "sample-rate")


def clock_ratio(files: Sequence[RecordingFile], settings: Settings) -> float | None:
    """Return the least share of its stated length that a window lasts; None if no clock is changed."""
    from fedsense.recordings.cleaning.sources import SensorSource
    from fedsense.recordings.labels.ranges import holds_ranges
    from fedsense.recordings.planning import probe

    usual = settings.replace(**dict.fromkeys(CLOCK_KEYS))
    ratios = []
    for file in (file for file in files if file.role == "table" and not holds_ranges(file, settings)):
        try:
            stated = probe(file, settings, SensorSource, None).sensors
        except FedsenseError:  # so it gives no window
            continue
        try:
            own = probe(file, usual, SensorSource, None).sensors
        except FedsenseError:
            own = []
        if stated and not own:
            raise FedsenseError(
                "its policy limits what seconds of data may give away, and one of its files has no clock "
                "that it can read without the run's settings."
            )
        ratios += [min(each.rate for each in stated) / max(each.rate for each in own)] if stated else []
    is_as_usual = usual.replace(sample_rate=settings.sample_rate) == settings
    return None if is_as_usual else min(ratios, default=1.0)
