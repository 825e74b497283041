"""Reading a recording the way a model's training data was read."""

from collections.abc import Iterator

import numpy as np

from common.arrays import Array, blocks
from common.data.device_data import BLOCK_VALUES
from common.data.recordings.device import READING_KEYS
from common.data.recordings.loggers import FORMAT_1
from common.data.recordings.rows import Rows
from common.data.windows import gather_windows
from common.errors import FedsenseError
from common.options import Overrides, given
from common.settings import Settings
from common.store.model_file import StoredModel
from fedsense.inference.sources import Opened
from fedsense.resolve import parse_settings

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
    }
    if stored.settings.logger == FORMAT_1:  # only its run was held to that
        own["logger"] = None
    settings = Settings.parse({**stored.settings.flat(), **own, **given(overrides)})
    if len(settings.channels) != len(layout.channels):
        raise FedsenseError(f"channels must name a column for each of: {', '.join(layout.channels)}.")
    return settings


def stream_windows(opened: Opened, settings: Settings) -> Iterator[tuple[Array, Array, int]]:
    """Yield batches of windows with their start times, each as soon as its last row has been read.

    The third item counts the gaps so far.
    """
    window, hop = settings.window, settings.hop
    held: Rows | None = None
    gaps = 0
    offset = 0  # of the next window in `held`; past its end when the stride is longer than a window
    for piece in opened.pieces:
        held, offset = (piece.rows, 0) if held is None or piece.follows_gap else (held + piece.rows, offset)
        gaps += piece.follows_gap
        starts = np.arange(offset, len(held) - window + 1, hop)
        for block in blocks(len(starts), BLOCK_VALUES // (window * len(settings.channels))):
            yield gather_windows(held.values, starts[block], window), held.times[starts[block]], gaps
        offset += len(starts) * hop
        held, offset = held[offset:], max(offset - len(held), 0)
        if opened.feed:
            opened.feed.await_lines(int((offset + window - len(held)) * opened.signal.rows_a_step))
