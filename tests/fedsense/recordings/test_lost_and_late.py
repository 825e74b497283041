"""Rows that are lost or late, and clocks that are written in some other way."""

import numpy as np
import pytest

from fedsense.recordings.table.preamble import stated_rate
from tests.fedsense.recordings.files import (
    EPOCH,
    account,
    assert_signal,
    cells,
    channels,
    check,
    lines,
    motion,
    read,
    seconds,
    write,
)

XYZ = list("xyz")


def table(header, stamps, times):
    return [header, *(f"{stamp},{cells(row)}" for stamp, row in zip(stamps, motion(times), strict=True))]


def kept(share, count=1200):
    return np.flatnonzero(
        np.append(True, np.random.default_rng(0).random(count - 1) > share) | (np.arange(count) == count - 1)
    )


@pytest.mark.parametrize("share", [0.1, 0.3])
@pytest.mark.parametrize(
    ("name", "period"), [("time_ms", 0), ("seq", 256), ("counter", 100), ("sample", 10**6)]
)
def test_rows_lost_at_random_leave_the_rate_alone(share, name, period):
    at = kept(share)
    write("a.csv", table(f"{name},x,y,z", at % period if period else 81_000 + 20 * at, at / 50))
    frame, _ = read(**{"sample_rate": 50} if period else {})
    assert (frame.attrs["sample_rate"], len(frame)) == (50, 1200)
    np.testing.assert_allclose(frame[XYZ].iloc[at], motion(at / 50), atol=1e-4)


def test_a_coarse_clock_is_no_loss():
    times = np.arange(1600) / 80
    write("a.csv", table("time,x,y,z", [f"{t:.2f}" for t in times], times))
    assert read()[0].attrs["sample_rate"] == 80


@pytest.mark.parametrize(("name", "step"), [("sample", 1), ("uptime", 20)])
def test_a_hole_that_only_a_counter_shows(name, step):
    at = np.r_[:500, 1000:1500]
    write("a.csv", table(f"{name},x,y,z", 7 + step * at, at / 50))
    frame, _ = read(sample_rate=50)
    np.testing.assert_allclose(seconds(frame), at / 50)
    assert len(read(sample_rate=50, time_column="none")[0].query("time > 20")) == 0


@pytest.mark.parametrize(("stall", "drain"), [(14, 0.0002), (5, 0.006), (3, 0.014)])
def test_a_backlog_is_spread_over_its_stall(stall, drain):
    times = np.arange(1500) / 50
    arrivals = np.where(times < 8, times, np.maximum(times, 8 + stall + drain * (np.arange(1500) - 400)))
    write("a.csv", table("timestamp,x,y,z", [f"{EPOCH + t:.4f}" for t in arrivals], times))
    frame, said = read()
    assert (frame.attrs["sample_rate"], len(frame)) == (
        50,
        1500,
    ) and "row 402: rows arrived in a burst" in said
    assert_signal(frame, XYZ, tolerance=0.03)


def test_a_pause_and_then_a_higher_rate_is_no_backlog():
    times = np.append(np.arange(2500) / 50, 53 + np.arange(1500) / 100)
    write("a.csv", table("time,x,y,z", [f"{t:.2f}" for t in times], times))
    assert account()["devices"]["data"]["seconds"]["gap"] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("# Sampling frequency: 50 Hz", 50),
        ("Sample rate (Hz);51,2", 51.2),
        ("fs=1 kHz", 1000),
        ("sampling interval: 20 ms", 50),
        ("Logged at 104Hz\nLow-pass filter 20 Hz", 104),
        ("Baud rate: 9600", None),
        ("Heart rate 60", None),
        ("acc rate 50 Hz, gyro at 100 Hz\nsample rate: 25", None),
    ],
)
def test_a_stated_rate(text, rate):
    assert stated_rate(text) == rate


def test_each_file_is_read_at_its_stated_rate():
    for rate in (50, 100):
        write(f"p{rate}/a.csv", [f"# Sampling frequency: {rate} Hz", "x,y,z", *lines("{xyz}", rate=rate)])
    assert [each["seconds"]["measured"] for each in account("sample-rate=50")["devices"].values()] == [10, 10]


@pytest.mark.parametrize(
    ("header", "stamp"),
    [
        ("Time", lambda t: f"{45365.375 + t / 86400:.10f}"),
        ("time", lambda t: f"{739325.375 + t / 86400:.10f}"),
        ("sec,nanosec", lambda t: f"{EPOCH + int(t)},{round(t % 1 * 1e9)}"),
        ("header.stamp.secs,header.stamp.nsecs", lambda t: f"{EPOCH + int(t)},{round(t % 1 * 1e9)}"),
    ],
)
def test_serial_days_and_seconds_with_their_fraction(header, stamp):
    times = 0.64 + np.arange(600) / 50
    write("a.csv", table(f"{header},x,y,z", map(stamp, times.round(2)), times))
    frame, said = read()
    assert (channels(frame), len(frame), said) == (XYZ, 600, "")
    np.testing.assert_allclose(frame["time"] - EPOCH, times, atol=1e-4)


def test_minutes_and_seconds_go_on_past_the_hour():
    times = np.arange(600) / 50
    write("a.csv", table("time,x,y,z", (f"{t // 60 % 60:02.0f}:{t % 60:05.2f}" for t in 3591 + times), times))
    np.testing.assert_allclose(seconds(read()[0]), times, atol=1e-6)


def test_a_year_of_two_digits_is_asked_about():
    write("a.csv", ["time,x,y,z", *lines("{date:%y-%m-%d %H:%M:%S}.{mmm},{xyz}")])
    assert "Set date-order=year-first or" in check(code=1)
    assert read(date_order="year-first")[0]["time"][0] == EPOCH


@pytest.mark.parametrize("form", ["ax:{} ay:{} az:{}", "ax = {}\tay = {}\taz = {}", "{},{},{}"])
def test_a_serial_monitors_capture(form):
    stamps = lines("{date:%H:%M:%S}.{mmm} -> ")
    rows = [
        stamp + form.format(*row.round(4))
        for stamp, row in zip(stamps, motion(np.arange(500) / 50), strict=True)
    ]
    boot = [
        stamps[0] + text
        for text in ("Booting...", "IMU found at 0x68", "Range: 4 g", "ax,ay,az" * (form[0] == "{"))
    ]
    write("capture.txt", [*boot, *rows[:200], stamps[200] + "Battery low", *rows[200:]])
    frame, said = read()
    assert (len(frame), said) == (500, "")
    assert_signal(frame, ["ax", "ay", "az"])
