"""Smartwatch recordings of shoulder exercises (Burns and Whyne, arXiv:1802.01489; BSD).

The seglearn package ships them. We read its data file and never import it.
"""

import hashlib
import io
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from common.agreement import Layout
from common.device_data import Times
from common.errors import FedsenseError, require_extra
from common.settings import Settings
from fedsense.data.benchmark import Benchmark, Side
from fedsense.recordings.windows import Stretches, Windows

SHA256 = "eb122f23cdf06ef6bd6c6c5312958ec5cf9d038e2e6d457b8081662c75a42537"
TEST_SUBJECTS = (9, 10)
SAMPLE_RATE = 50.0


def load(settings: Settings, *, for_features: bool) -> Benchmark:
    """Return the recordings as windows, with two people held out."""
    require_extra("simulation", "dataset=watch", "seglearn")
    path = Path(str(distribution("seglearn").locate_file("seglearn/data/watch_dataset.npy")))
    content = path.read_bytes()
    # The file is a pickle, which could run code, so only the known bytes are loaded.
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise FedsenseError(
            f"{path} is not the expected file. Run: pip install --force-reinstall seglearn==1.2.5"
        )
    data = np.load(io.BytesIO(content), allow_pickle=True).item()
    windows = [
        Windows.cut(signal, Stretches.whole(recording=number), settings.window, settings.hop, SAMPLE_RATE)
        for number, signal in enumerate(data["X"])
    ]
    counts = [len(cut) for cut in windows]
    whole = Side(
        np.concatenate([cut[:] for cut in windows]),
        np.repeat(data["y"], counts).astype(np.int64),
        np.repeat(data["subject"], counts).astype(np.int64),
        Times.joined([cut.times for cut in windows]),
    )
    if not len(whole.y):
        raise FedsenseError(f"window={settings.window} is longer than every recording of dataset=watch.")
    held = np.repeat(np.isin(data["subject"], TEST_SUBJECTS), counts)
    layout = Layout(
        shape=whole.x.shape[1:],
        channels=tuple(data["X_labels"]),
        classes=tuple(data["y_labels"]),
        sample_rate=SAMPLE_RATE,
    )
    return Benchmark(layout, whole.take(~held), whole.take(held))
