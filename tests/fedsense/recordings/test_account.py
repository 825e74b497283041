"""Nothing is dropped, invented or guessed without being counted."""

import gzip
import re

import numpy as np
import pytest

import fedsense
from tests.fedsense.recordings.files import (
    EPOCH,
    account,
    assert_signal,
    cells,
    channels,
    check,
    labels,
    lines,
    motion,
    plain,
    read,
    seconds,
    shaken,
    turning,
    write,
)

RNG = np.random.default_rng(0)


def test_every_file_column_second_and_label():
    rows = lines("{t:.2f},{n},{xyz},52.1,4.3,kitchen,", rate=25, seconds=20)
    write("ann/a.csv", ["time,seq,x,y,z,lat,lon,room,label", *rows[:100], *rows[105:250], *rows[300:]])
    write("ann/a.labels.csv", ["start,end,label", "0,12,walking", "18,30,sitting"])
    found = account("sample-rate=50")["devices"]["ann"]
    assert found["seconds"] == pytest.approx(
        {"measured": 8.9, "filled": 0.2, "upsampled": 8.9, "gap": 2}, abs=0.03
    )
    roles = {column["name"]: column["role"] for column in found["files"][0]["columns"]}
    assert roles == {"time": "clock", "label": "label"} | dict.fromkeys("xyz", "channel") | dict.fromkeys(
        ["seq", "lat", "lon", "room"], "ignored"
    )
    assert [file["role"] for file in found["files"]] == ["recording", "labels"]
    on_signal = [
        (each["label"], each["source"], each["stated_seconds"], round(each["seconds"]))
        for each in found["labels"]
    ]
    assert on_signal == [("walking", "ann/a.labels.csv", 12, 10), ("sitting", "ann/a.labels.csv", 12, 2)]


@pytest.mark.parametrize("name", ["ActivityEncoded", "k", "y"])
def test_a_column_that_encodes_the_label_is_left_out(name):
    rows = [
        f"{row},{'ab'[n // 100 % 2]},{n // 100 % 2 + 0.5},{20 + n / 70:.2f}"
        for n, row in enumerate(plain()[1:])
    ]
    write("ann/a.csv", [f"time,ax,ay,az,label,{name},temperature", *rows])
    assert channels(read(sample_rate=30)[0]) == ["ax", "ay", "az", "temperature"]
    assert name in check("window=16") and name in channels(read(channels=f"ax,{name}")[0])


def test_positions_and_covariances_are_ignored_but_a_lateral_axis_is_not():
    write(
        "ann/a.csv",
        [
            "time,acc_lat,acc_long,acc_vert,Latitude,gps_speed,/imu/acc_covariance/[0;0]",
            *lines("{t:.2f},{xyz},5.{n},1.5,0.04"),
        ],
    )
    write("ann/track.csv", ["time,latitude,longitude", *lines("{t:.2f},5.1,6.2", rate=1)])
    frame, said = read()
    assert (
        channels(frame) == ["acc_lat", "acc_long", "acc_vert"]
        and "ann/track.csv has 0 sensor columns" in said
    )


@pytest.mark.parametrize(
    "saved",
    [
        lambda t: t.replace("\n", "\r\n"),
        lambda t: t.replace(",", ";").replace(".", ","),
        lambda t: re.sub(r"0+,", ",", t),
        lambda t: t[:9000],
    ],
)
def test_a_copy_is_left_out_however_it_was_saved(saved):
    text = write("ann/monday.csv", plain()).read_text()
    write("ann/monday (1).csv.gz", gzip.compress(saved(text).encode()))
    frame, said = read()
    assert len(frame) == 500 and "ann/monday (1).csv.gz is left out: it is a copy of ann/monday.csv" in said


def test_a_copy_on_another_device_never_reaches_training():
    for name, seed in (("ann/a.csv", 0), ("bob/a.csv", 1), ("cy/export.csv", 0)):
        write(name, plain(signal=shaken(seed)))
    for source in ({"data_dir": "data"}, {"data": read()[0]}):
        with pytest.raises(fedsense.FedsenseError, match=r"export.csv\S* is a copy of .*cy has nothing"):
            fedsense.run(strategy="feduhd", **source)
    write("cy/own.csv", plain(signal=shaken(2)))
    assert list(read()[0]["recording"].unique()) == ["ann/a.csv", "bob/a.csv", "cy/own.csv"]


def test_a_second_download_adds_only_what_is_new():
    write("ann/first.csv", ["time,x,y,z", *lines("{ms:.0f},{xyz}", seconds=10)])
    write("ann/second.csv", ["t,x,y,z", *lines("{ms:.0f},{xyz}", seconds=10, offset=6)])
    frame, said = read()
    np.testing.assert_allclose(seconds(frame), np.arange(800) / 50, atol=1e-5)
    assert "it is a copy of ann/first.csv for 4 s" in said


def test_a_row_that_a_logger_holds_while_it_idles_is_measured():
    times = np.arange(3000) / 50
    values = motion(np.where((times > 10) & (times < 50), 10, times))
    write("ann/a.csv", ["time,x,y,z", *(f"{t:.2f},{cells(v)}" for t, v in zip(times, values, strict=True))])
    frame, said = read()
    assert len(frame) == 3000 and not said
    assert account()["devices"]["ann"]["seconds"] == {"measured": 60, "filled": 0, "upsampled": 0, "gap": 0}


@pytest.mark.parametrize(("rate", "is_named"), [(5, True), (10, True), (52, False)])
def test_a_slow_device_is_named(rate, is_named):
    for seed, own in enumerate((50, 50, rate)):
        write(f"p{seed}/a.csv", plain(rate=own, signal=shaken(seed)))
    assert (f"p2/a.csv has {rate} rows a second, and is raised to 50 Hz" in check()) == is_named


@pytest.mark.parametrize(
    "header", ["time,Axis1,Axis2,Axis3,Steps", "time,x,y,z,lux", "time,counts,steps,lux,wear"]
)
def test_counts_are_refused(header):
    counts = RNG.integers(0, 300, (200, 4))
    write(
        "ann/a.csv",
        [header, *(f"{EPOCH + 10 * n},{','.join(map(str, row))}" for n, row in enumerate(counts))],
    )
    assert "ann/a.csv holds counts for each epoch, not the signal. Export the raw" in check(code=1)


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        ([f"{a}/p{n}.csv" for a in ("walking", "sitting") for n in (1, 2)], "{label}/{device}.csv"),
        ([f"{a}/{n}.csv" for a in ("Run", "Upstairs") for n in ("ann", "bob")], "{label}/{device}.csv"),
        (
            [f"{a}/sub_{n}.csv" for a in ("dws_1", "wlk_7") for n in (1, 2)],
            "{label}_{trial}/{device}.csv",
        ),
        ([f"{a}/user{n}.csv" for a in ("A", "B") for n in (1, 2)], "{device}/{participant}.csv"),
    ],
)
def test_activity_folders_are_no_devices(names, pattern):
    for seed, name in enumerate(names):
        write(name, plain(signal=shaken(seed)))
    assert f"file-pattern='{pattern}'" in check(code=1)
    frame, _ = read(file_pattern=pattern)
    assert frame["device"].nunique() == frame["label" if "label" in pattern else "participant"].nunique() == 2


@pytest.mark.parametrize("above", ["", "ann/day 1/"])
def test_folders_of_sensors_are_one_recording(above):
    write(f"{above}ACCL/ride.csv", plain())
    write(f"{above}CORI/ride.csv", plain(signal=turning))
    frame, _ = read()
    assert (len(frame), len(channels(frame)), frame["device"].nunique()) == (500, 6, 1)


def test_no_advice_undoes_a_setting():
    write("ann/a.csv", ["time,x,y,z,posture,room", *lines("{t:.2f},{xyz},walking,kitchen")])
    assert "label-column='posture'" in check(code=1)
    frame, _ = read(label_column="posture")
    assert (channels(frame), labels(frame)) == (list("xyz"), {"walking": 10})


def test_a_row_of_units_is_no_header():
    write(
        "ann/a.csv",
        [
            "Time,A_X,A_Y,A_Z,Pressure,Temperature",
            "ms,m/(s^2),m/(s^2),m/(s^2),kPa,Degrees Celsius",
            *lines("{ms:.0f},{xyz},100.{n},24.{n}"),
        ],
    )
    assert_signal(read()[0], ["A_X", "A_Y", "A_Z"])
