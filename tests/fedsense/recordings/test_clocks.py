"""Real clocks, and the spellings of times."""

import io
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsense import FedsenseError
from fedsense.config.resolve import parse_settings
from fedsense.recordings.cleaning.even import EvenSignal
from fedsense.recordings.cleaning.sources import SensorSource
from fedsense.recordings.notes import Log
from fedsense.recordings.table.delimited import TextTable
from fedsense.recordings.table.streams import Feed
from tests.fedsense.recordings.files import (
    EPOCH,
    PACE,
    START,
    SWING,
    Trickle,
    assert_signal,
    cells,
    lines,
    motion,
    read,
    seconds,
    write,
)

XYZ = ["x", "y", "z"]


def table(stamps, times, form="{:.4f}"):
    return [
        "time,x,y,z",
        *(f"{form.format(s)},{cells(v)}" for s, v in zip(stamps, motion(times), strict=True)),
    ]


def in_packets(times, rng, first=False):
    size = rng.integers(2, 40)
    number = np.arange(len(times)) // size * size
    return times[np.minimum(number + (size - 1) * (not first), len(times) - 1)], times


def in_bursts(times, rng):
    """Rows reach the phone a few at a time, each time a little late."""
    ends = np.minimum(rng.integers(1, 9, len(times)).cumsum(), len(times)) - 1
    burst = np.searchsorted(ends, np.arange(len(times)))
    arrivals = times[ends] + rng.uniform(0, 0.03, len(ends))
    within = np.arange(len(times)) - np.append(0, ends + 1)[burst]
    return np.maximum.accumulate(arrivals[burst] + 0.0004 * within), times


def lost_packets(times, rng):
    stamps, _ = in_packets(times, rng)
    is_kept = ~np.isin(stamps, rng.choice(stamps, 2))
    return stamps[is_kept], times[is_kept]


def bursts_from_halfway(times, rng):
    return np.where(times < times[-1] / 2, times, np.ceil(times * 2) / 2), times


def doubled(times, rng):
    twice = times.repeat(1 + (rng.random(len(times)) < rng.choice([0.05, 1])))
    return twice, twice


def doubled_packets(times, rng):
    return tuple(each.repeat(2) for each in in_packets(times, rng))


def stray_stamps(times, rng):
    stamps = times.copy()
    stamps[rng.choice(np.arange(5, len(times) - 5, 70), 3, replace=False)] += rng.choice(
        [-0.03, -0.4, 0.3, -900, 5000], 3
    )
    return stamps, times


def set_back(times, rng):
    return times - rng.uniform(0.03, 0.45) * (times > rng.uniform(2, 15)), times


def swapped(times, rng):
    at, size, order = rng.integers(60, 300), rng.integers(1, 5), np.arange(len(times))
    order[at : at + 2 * size] = np.roll(order[at : at + 2 * size], size)
    return times[order], times[order]


def sent_again(times, rng):
    at = rng.integers(60, 300)
    again = np.concatenate([times[:at], times[at - rng.integers(2, 55) :]])
    return again, again


CLOCKS = {
    "jitter": lambda times, rng: (times + rng.uniform(-0.002, 0.002, len(times)), times),
    "noisy stamps": lambda times, rng: (times + rng.normal(0, 0.004, len(times)), times),
    "stalls": lambda times, rng: (
        np.where(times % 3 > rng.uniform(2, 2.7), 3 * np.ceil(times / 3), times),
        times,
    ),
    "one stamp for a packet": in_packets,
    "a packet's first stamp": lambda times, rng: in_packets(times, rng, first=True),
    "whole seconds": lambda times, rng: (np.floor(times + rng.random()), times),
    "tenths of a second": lambda times, rng: (np.floor(10 * times + 1e-6) / 10, times),
    "bursts": in_bursts,
    "bursts from halfway": bursts_from_halfway,
    "lost packets": lost_packets,
    "doubled rows": doubled,
    "doubled packets": doubled_packets,
    "stray stamps": stray_stamps,
    "set back": set_back,
    "swapped": swapped,
    "sent again": sent_again,
    "the autumn hour": lambda times, rng: (times - 3600 * (times > rng.uniform(6, 14)), times),
}
RATES = st.sampled_from([25, 30, 50, 51.2, 62.5, 100, 128])


def generated(kind, rate, seed):
    stamps, times = CLOCKS[kind](np.arange(round(20 * rate)) / rate, np.random.default_rng(seed))
    return table(EPOCH + stamps, times)


def waves(frame):
    """Return the frequency and the amplitude of x in each 4 seconds without a gap."""
    rate, frequencies = frame.attrs["sample_rate"], np.arange(0.5, 5, 0.005)
    breaks = np.flatnonzero(abs(np.diff(frame["time"]) * rate - 1) > 0.01) + 1
    size = round(4 * rate)
    basis = np.exp(2j * np.pi * frequencies[:, None] * np.arange(size) / rate)
    parts = [
        x[at : at + size]
        for x in np.split(frame["x"].to_numpy(), breaks)
        for at in range(0, len(x) - size + 1, size)
    ]
    spectra = abs(basis @ np.array(parts).T) * 2 / size
    return frequencies[spectra.argmax(axis=0)], spectra.max(axis=0)


@pytest.mark.parametrize("kind", CLOCKS)
@settings(max_examples=6)
@given(rate=RATES, seed=st.integers(0, 10_000))
def test_the_motions_frequency_and_amplitude_survive(kind, rate, seed):
    write("a.csv", generated(kind, rate, seed))
    frame, _ = read()
    frequencies, amplitudes = waves(frame)
    assert frame.attrs["sample_rate"] == pytest.approx(rate, rel=0.03) and len(frequencies) >= 2
    assert len(frame) / frame.attrs["sample_rate"] == pytest.approx(
        20, abs=3.3 if kind == "lost packets" else 0.5
    )
    np.testing.assert_allclose(frequencies, PACE, rtol=0.02)
    # A hole that is filled with a straight line has none of the swing.
    np.testing.assert_allclose(amplitudes, SWING, rtol=0.25 if kind == "lost packets" else 0.06)


def streamed(content, size, rate):
    chosen = parse_settings({"channels": "x,y,z"})
    feed = Feed(Trickle(content, size))
    source = SensorSource(TextTable(feed.chunks(), Log("a"), chosen, is_stream=True, is_live=True), chosen)
    pieces = list(EvenSignal("a", chosen, rate).from_one(source))
    rows = np.concatenate([np.column_stack([piece.rows.times, piece.rows.values]) for piece in pieces])
    return rows.tolist(), sum(piece.follows_gap for piece in pieces)


@pytest.mark.parametrize("kind", CLOCKS)
@settings(max_examples=3)
@given(rate=RATES, seed=st.integers(0, 10_000), size=st.integers(700, 4000))
def test_any_block_size_gives_the_same_signal(kind, rate, seed, size):
    content = "\n".join(generated(kind, rate, seed)).encode()
    assert streamed(content, size, 50) == streamed(content, len(content), 50)


@given(st.integers(0, 1000), st.integers(40, 400), st.sampled_from([20, 50, 64]))
def test_any_block_size_fills_holes_alike(seed, size, rate):
    rng = np.random.default_rng(seed)
    times = rng.choice([0, 0.019, 0.021, 0.3, 0.7], 150, p=[0.04, 0.46, 0.46, 0.02, 0.02]).cumsum()
    values = rng.normal(size=(150, 3)).round(3).astype(str)
    for start, length, column in zip(*rng.integers([[150], [35], [2]], size=(3, 3)), strict=True):
        values[start : start + length, column] = ""
    rows = [",".join([f"{t:.3f}", *row]) for t, row in zip(times, values, strict=True)]
    content = "\n".join(["time (s),x,y,z", *rows]).encode()
    assert streamed(content, size, rate) == streamed(content, len(content), rate)


TIMES = np.arange(1080) / 100


@pytest.mark.parametrize(
    "rows",
    [
        table(10**9 * EPOCH + 10**7 * (np.arange(1080) // 36 * 36 + 35), TIMES, "{}"),
        table(np.arange(1080) // 100 + EPOCH, TIMES, "{}"),
        table([f"{t:.2f}" if n % 12 == 0 else "" for n, t in enumerate(TIMES)], TIMES, "{}"),
    ],
    ids=["at its end", "whole seconds", "in its first row only"],
)
def test_a_packets_samples_all_survive_exactly(rows):
    write("a.csv", rows)
    frame, _ = read()
    assert frame.attrs["sample_rate"] == 100
    np.testing.assert_allclose(frame[XYZ], motion(TIMES), atol=1e-5)
    assert frame["time"][0] in (0, EPOCH)


def test_a_still_sensors_equal_rows_in_a_packet_are_no_doubles():
    noise = np.random.default_rng(0).random(1080) < 0.3
    write("a.csv", ["time_ms,x,y,z", *(f"{n // 36 * 360},0,{int(bit)},64" for n, bit in enumerate(noise))])
    assert read()[0]["y"].tolist() == noise.tolist()


def test_a_sensor_that_sleeps_between_bursts_of_sampling_keeps_its_rate():
    times = (np.arange(150) / 50 + 60 * np.arange(6)[:, None]).ravel()
    write("a.csv", table(times, times))
    frame, told = read()
    assert (frame.attrs["sample_rate"], len(frame), told) == (50, 900, "")
    assert_signal(frame, XYZ)


@pytest.mark.parametrize(("tick", "bits"), [(1e3, 16), (1e6, 24), (1e6, 32), (1e3, 32)])
def test_a_counter_that_wraps(tick, bits):
    write("a.csv", table((np.rint(TIMES * tick).astype(np.int64) + 2**bits - 4321) % 2**bits, TIMES, "{}"))
    frame, told = read()
    assert (len(frame), told) == (1080, "")
    assert_signal(frame, XYZ)


@pytest.mark.parametrize("jump", [-3600, -100, -5])
def test_a_long_step_back_begins_a_new_stretch(jump):
    write("a.csv", table(5000 + TIMES + jump * (TIMES >= 5), TIMES))
    frame, told = read()
    np.testing.assert_allclose(frame[XYZ], motion(TIMES), atol=1e-5)
    assert frame["time"][500] == 5005 + jump and "a.csv, row 502: the time goes back" in told


@pytest.mark.parametrize(
    ("back", "kind"), [(0.013 * (TIMES == 3), "out of line"), (0.2 * (TIMES >= 3), "follow on")]
)
def test_a_small_step_back_loses_no_row(back, kind):
    write("a.csv", table(TIMES - back, TIMES))
    frame, told = read()
    assert len(frame) >= 1078 and "a.csv, row 302" in told and kind in told
    np.testing.assert_allclose(np.diff(frame["time"]), 0.01, atol=1e-6)


def test_rows_from_newest_to_oldest_are_refused():
    write("a.csv", table(TIMES[::-1], TIMES[::-1], "{:.2f}"))
    with pytest.raises(FedsenseError, match=r"runs backwards.*Sort the rows"):
        read()


@pytest.mark.parametrize("form", ["{:.2f}", "{:.0f}"], ids=["s", "ms"])
def test_a_slow_stretch_at_the_start_is_a_gap(form):
    times = np.concatenate([np.arange(60), 60 + TIMES])
    write("a.csv", table(times * (1000 if form == "{:.0f}" else 1), times, form))
    frame, told = read()
    assert (frame.attrs["sample_rate"], len(frame)) == (100, 1080) and "row 2" in told
    assert_signal(frame, XYZ, offset=60)


@pytest.mark.parametrize(
    ("rate", "found"), [(62.5, 62.5), (51.2, 51.2), (31.25, 31.25), (85.7, 85.7), (49.6, 50)]
)
def test_fractional_rates(rate, found):
    write("a.csv", ["time,x,y,z", *lines("{ms:.0f},{xyz}", rate)])
    assert read()[0].attrs["sample_rate"] == found


@pytest.mark.parametrize(
    ("form", "start"),
    [
        ("{date:%Y-%m-%d %H:%M:%S}:{mmm}", EPOCH),
        ("{date:%d.%m.%Y %H:%M:%S}:{mmm}", EPOCH),
        ("{date:%H:%M:%S}:{mmm}", 9 * 3600),
        ("{date:%Y-%m-%d %H:%M:%S}.{mmm}+0100 [Europe/Paris]", EPOCH - 3600),
        ("{date:%Y-%m-%dT%H:%M:%S}.{mmm}Z[UTC]", EPOCH),
        ("{date:%Y-%m-%d %H:%M:%S}.{mmm} GMT+0100", EPOCH - 3600),
        ("{date:%Y-%m-%d %H:%M:%S}.{mmm} UTC-5", EPOCH + 5 * 3600),
        ("{date:%a %b %d %Y %H:%M:%S}.{mmm} GMT+0530 (India Standard Time)", EPOCH - 19_800),
        ("{date:%Y-%m-%dT%H.%M.%S}.{mmm}", EPOCH),
        ("{date:%Y%m%d%H%M%S}{mmm}", EPOCH),
        ("{date:%Y%m%d%H%M%S}.{mmm}", EPOCH),
        ("{date:%Y%m%d%H%M%S}", EPOCH),
        ("{date:%Y-%m-%d %H:%M:%S}", EPOCH),
    ],
)
def test_spellings_of_a_time(form, start):
    write("a.csv", ["time,x,y,z", *lines(form + ",{xyz}", seconds=6, offset=57)])
    frame, told = read()
    assert (frame["time"][0], len(frame), told) == (start + 57, 300, "")
    assert_signal(frame, XYZ, offset=57)


def test_nanoseconds_that_begin_like_a_date_are_a_number():
    write("a.csv", table(20240314090000000 + 20_000_000 * np.arange(300), np.arange(300) / 50, "{}"))
    assert_signal(read()[0], XYZ)


def test_clock_times_go_on_across_midnight():
    midnight = START + timedelta(hours=15)
    stamps = [(midnight + timedelta(seconds=t - 4)).strftime("%H:%M:%S.%f") for t in TIMES]
    write("a.csv", table(stamps, TIMES, "{}"))
    frame, told = read()
    assert (len(frame), told) == (1080, "") and seconds(frame)[-1] == pytest.approx(10.79)


def test_a_seekable_stream_is_not_live():
    assert not Feed(io.BytesIO()).is_live and Feed(Trickle(b"", 1)).is_live
