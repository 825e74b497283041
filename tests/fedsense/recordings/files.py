"""Writing made-up recordings, and looking at what was read."""

import io
import itertools
import json
import warnings
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

import fedsense
from fedsense.cli import app

SEEDS = itertools.count(100)
PACE, SWING = 1.9, 0.4
START = datetime(2024, 3, 14, 9)
EPOCH = 1_710_406_800  # the same, in UTC


def motion(times):
    """An accelerometer in g, whose x is a sine."""
    times = np.asarray(times, float)
    return np.stack(
        [SWING * np.sin(2 * np.pi * PACE * times), 0.3 * np.cos(9 * times), 1 + 0.2 * np.sin(5 * times)],
        axis=1,
    )


def turning(times):
    """A gyroscope."""
    times = np.asarray(times, float)
    return np.stack([np.cos(3 * times), 0.5 * np.sin(4 * times), 0.2 * np.sin(7 * times)], axis=1)


def cells(values, separator=","):
    return separator.join(f"{value:.5f}" for value in values)


def lines(form, rate=50, seconds=10, signal=motion, offset=0, separator=","):
    """Rows in a format with the fields n, t, ms, ns, date (a datetime), mmm (its milliseconds) and xyz."""
    times = offset + np.arange(round(rate * seconds)) / rate
    rows = []
    for n, (t, values) in enumerate(zip(times, signal(times), strict=True)):
        date = START + timedelta(milliseconds=round(1000 * t))
        fields = {
            "n": n,
            "t": t,
            "ms": 1000 * (EPOCH + t),
            "ns": EPOCH * 10**9 + round(1e9 * t),
            "us": round(1e6 * t),
        }
        rows.append(
            form.format(
                **fields, date=date, mmm=f"{date.microsecond // 1000:03}", xyz=cells(values, separator)
            )
        )
    return rows


def plain(**options):
    return ["time,x,y,z", *lines("{t:.4f},{xyz}", **options)]


def write(name, content):
    """Write below data/, from lines, text or bytes."""
    path = Path("data", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = "".join(f"{line}\n" for line in content) if isinstance(content, list) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(path="data", **settings):
    """Return the frame, and its warnings as one text."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        frame = fedsense.read(path, **settings)
    return frame, " ".join(str(each.message) for each in caught if each.category is UserWarning)


def channels(frame):
    return list(frame.columns[4:])


def seconds(frame):
    return (frame["time"] - frame["time"].iloc[0]).to_numpy()


def assert_signal(frame, names, signal=motion, offset=0, tolerance=1e-3):
    np.testing.assert_allclose(frame[names], signal(offset + seconds(frame)), atol=tolerance)


def check(*assignments, code=0):
    result = CliRunner().invoke(app, ["check", "data", *assignments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


class Trickle(io.RawIOBase):
    """A pipe that gives a few bytes at a time."""

    def __init__(self, content, size):
        self.source, self.size = io.BytesIO(content), size

    def read1(self, _):
        return self.source.read(self.size)


def account(*assignments, code=0):
    return json.loads(check("--json", *assignments, code=code))


def labels(frame):
    """Return each label's seconds."""
    return (frame["label"].value_counts() / frame.attrs["sample_rate"]).round(1).to_dict()


def shaken(seed, signal=motion):
    """Return a signal that is no copy of any other."""
    return lambda times: signal(times) + np.random.default_rng(seed).normal(0, 1e-4, (len(times), 3))


def own(signal=motion, **options):
    """Return plain lines that no other file has."""
    return plain(signal=shaken(next(SEEDS), signal), **options)
