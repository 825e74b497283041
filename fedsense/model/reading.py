"""Reading a recording the way a model's training data was read."""

from collections.abc import Iterator
from dataclasses import replace

from common.arrays import blocks
from common.device_data import BLOCK_VALUES
from common.errors import FedsenseError
from common.options import Overrides, given
from common.settings import Settings
from common.store.model_file import StoredModel
from common.windows import Stretches, Windows
from fedsense.config.resolve import parse_settings
from fedsense.model.sources import Opened
from fedsense.model.unit_watch import model_units
from fedsense.recordings.device import READING_KEYS
from fedsense.recordings.rows import Rows

ADJUSTABLE_KEYS = (
    *READING_KEYS,
    "stride",
    "file-pattern",
    "holdout-devices",
    "exclude-devices",
    "holdout-fraction",
    "cache-dir",
)


def reading_settings(stored: StoredModel, overrides: Overrides) -> Settings:
    """Return the model's settings for reading recordings, with the user's changes."""
    layout = stored.federation.layout
    if layout.kind != "windows":
        raise FedsenseError(
            f"This model takes {layout.kind}, not sensor windows, so it cannot read a recording. "
            "In Python, use load_model(path).predict(array)."
        )
    parse_settings(overrides)
    if fixed := [key for key in given(overrides) if key not in ADJUSTABLE_KEYS]:
        raise FedsenseError(f"{fixed[0]} is fixed by the model. You can set: {', '.join(ADJUSTABLE_KEYS)}.")
    own: dict[str, object] = {
        "channels": layout.channels,
        "window": layout.shape[1],
        "sample-rate": layout.sample_rate,
        "units": model_units(stored),
        **dict.fromkeys(("dp-epsilon", "dp-unit")),  # slots are for training alone
    }
    settings = Settings.parse({**stored.settings.flat(), **own, **given(overrides)})
    if len(settings.channels) != len(layout.channels):
        raise FedsenseError(f"channels must name a column for each of: {', '.join(layout.channels)}.")
    return settings


def stream_windows(opened: Opened, settings: Settings) -> Iterator[Windows]:
    """Yield a recording's windows in batches, each as soon as its last row has been read."""
    window, hop = settings.window, settings.hop
    held: Rows | None = None
    gaps = 0
    offset = 0  # of the next window in `held`; past its end when the stride is longer than a window
    for piece in opened.pieces:
        held, offset = (piece.rows, 0) if held is None or piece.follows_gap else (held + piece.rows, offset)
        gaps += piece.follows_gap
        found = Windows.cut(held.values, Stretches.whole(0, 0, gaps, offset), window, hop, opened.signal.rate)
        found = replace(found, times=replace(found.times, starts=held.times[found.first_rows]))
        for block in blocks(len(found), BLOCK_VALUES // (window * len(settings.channels))):
            yield found.take(block)
        offset += len(found) * hop
        held, offset = held[offset:], max(offset - len(held), 0)
        if opened.feed:
            opened.feed.await_lines(int((offset + window - len(held)) * opened.signal.rows_a_step))
