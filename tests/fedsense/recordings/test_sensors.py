"""Several sensors as one recording, and the columns that are no sensor's."""

import numpy as np
import pytest

from fedsense import FedsenseError
from tests.fedsense.recordings.files import (
    assert_signal,
    cells,
    channels,
    check,
    lines,
    motion,
    own,
    plain,
    read,
    seconds,
    turning,
    write,
)

XYZ = ["x", "y", "z"]
ACC, GYRO = ([f"{sensor}_{axis}" for axis in XYZ] for sensor in ("acc", "gyro"))


def gyro(rate=50, **options):
    return plain(rate=rate, signal=turning, **options)


def assert_both(frame, offset=0, tolerance=3e-3):
    """The first and the last row may have a sensor's nearest reading."""
    assert len(channels(frame)) == 6
    inner = frame[1:-1]
    offset += seconds(frame)[1]
    assert_signal(inner, channels(frame)[:3], motion, offset, tolerance)
    assert_signal(inner, channels(frame)[3:], turning, offset, tolerance)


def test_files_at_different_rates_and_offsets_are_joined_on_time():
    write("ann/acc.csv", plain(rate=100))
    write("ann/gyro.csv", gyro(40, seconds=12, offset=2.013))
    frame, told = read()
    assert (channels(frame), frame.attrs["sample_rate"], set(frame["recording"])) == (
        ACC + GYRO,
        100,
        {"ann/*.csv"},
    )
    assert frame["time"].iloc[[0, -1]].tolist() == [1.99, 9.99] and "share 8.0 s of 12.0 s" in told
    assert_signal(frame[3:], GYRO, turning, 2.02, 3e-3)
    assert_signal(frame, ACC, motion, 1.99)


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (("ann/monday_accel.csv", "ann/monday_gyro.csv"), None),
        (("ann/Accelerometer/1.csv", "ann/Gyroscope/1.csv"), None),
        (("ann/phoneAcc.csv", "ann/phoneGyr.CSV"), None),
        (("ann/20240314_090059_acc.csv", "ann/20240314_090100_gyro.csv"), None),
        (("ann/ankle.csv", "ann/wrist.csv"), "{device}/{sensor}.csv"),
        (("a/7_a_ann.csv", "b/7_b_ann.csv"), "*/{recording}_{sensor}_{device}.csv"),
        (("accel/ann_accel.csv", "gyro/ann_gyro.csv"), "{sensor}/{device}_*.csv"),
        (("accel/ann_accel.csv", "gyro/ann_gyro.csv"), "*/{device}_*.csv"),
    ],
)
def test_which_files_belong_together(names, pattern):
    write(names[0], plain())
    write(names[1], gyro(offset=0.007))
    frame, told = read(file_pattern=pattern)
    assert (len(frame), set(frame["device"]), told) == (500, {"ann"}, "")
    assert_both(frame)


def test_recordings_stay_apart_and_a_sensor_may_go_on_in_another_file():
    for day in (1, 2):
        write(f"ann/{day}/acc_0.csv", own(seconds=4))
        write(f"ann/{day}/acc_1.csv", own(seconds=6, offset=4))
        write(f"ann/{day}/gyro_0.csv", own(turning))
    frame, _ = read(file_pattern="{device}/{recording}/{sensor}_*.csv")
    assert frame.groupby("recording").size().tolist() == [500, 500]
    assert_both(frame[500:])


def test_folders_of_sensors_are_no_devices():
    write("accel/day.csv", plain())
    write("gyro/day.csv", gyro())
    frame, told = read()
    assert frame["device"].nunique() == 1 and "are sensors" in told
    assert_both(frame)


@pytest.mark.parametrize("pattern", [None, "*/data_{device}_*"])
def test_the_pattern_that_is_advised_finds_the_wearers(pattern):
    for wearer in (1601, 1604):
        write(f"accel/data_{wearer}_accel_watch.txt", own())
        write(f"gyro/data_{wearer}_gyro_watch.txt", gyro())
    advised = "{sensor}/data_{device}_{sensor}_watch.txt"
    assert f"set file-pattern='{advised}'" in read(file_pattern=pattern)[1]
    for better in (advised, "{sensor}/data_{device}_*"):
        frame, told = read(file_pattern=better)
        assert (frame.shape, set(frame["device"]), told) == ((1000, 10), {"1601", "1604"}, "")


def test_files_without_times_are_joined_on_row_if_they_are_as_long():
    write("acc.txt", lines("{xyz}", separator=" "))
    write("gyro.txt", lines("{xyz}", signal=turning, separator=" "))
    assert_both(read(sample_rate=50)[0])
    write("gyro.txt", lines("{xyz}", 25, signal=turning, separator=" "))
    with pytest.raises(FedsenseError, match="acc 500, gyro 250"):
        read(sample_rate=50)


def test_blocks_in_any_order_and_a_clock_that_restarts_are_joined():
    first, second = ({"seconds": 6, "offset": offset} for offset in (100, 0))
    write("acc.csv", plain(**first) + plain(**second)[1:] + plain(**second)[1:])
    write("gyro.csv", gyro(**second) + gyro(**first)[1:] + gyro(**second)[1:])
    frame, _ = read()
    assert len(frame) == 900
    for block, offset in enumerate((100, 0, 0)):
        assert_both(frame[300 * block :][:300], offset)


def test_one_sensors_gap_is_the_recordings():
    write("acc.csv", plain())
    write("gyro.csv", gyro(seconds=3) + gyro(seconds=5, offset=5)[1:])
    frame, _ = read()
    assert not frame["time"].between(3.01, 4.97).any() and len(frame) == 402


def test_sensors_that_share_no_time_are_refused_with_advice_that_works():
    write("acc.csv", plain())
    write(
        "gyro.csv",
        [
            "time,x,y,z",
            *(f"{1000 + n / 50:.2f},{row}" for n, row in enumerate(lines("{xyz}", signal=turning))),
        ],
    )
    with pytest.raises(FedsenseError, match=r"share no time.*time-column=none and sample-rate"):
        read()
    assert_both(read(time_column="none", sample_rate=50)[0])


def test_a_recording_that_lacks_a_sensor_is_refused_with_advice_that_works():
    for name in ("acc_1.csv", "gyro_1.csv", "acc_2.csv"):
        write(name, own())
    with pytest.raises(FedsenseError, match=r"acc_2\.csv.*lacks gyro_x.*set channels=acc_x,acc_y,acc_z$"):
        read()
    assert read(channels="acc_x,acc_y,acc_z")[0].shape == (1000, 7)


def test_a_far_slower_sensor_is_left_out_unless_it_is_asked_for():
    write("acc.csv", plain())
    write("barometer.csv", ["time (s),pressure", *lines("{t},{t}", 1)])
    frame, told = read()
    assert channels(frame) == ACC and "barometer, at 1 Hz, is too slow" in told
    frame, _ = read(channels="acc_x,pressure")
    np.testing.assert_allclose(frame["pressure"][:450], frame["time"][:450], atol=1e-5)


@pytest.mark.parametrize(
    ("names", "form", "is_told"),
    [
        (("s1_phone.csv", "s1_watch.csv"), "{ms:.0f}", True),
        (("day1.csv", "day2.csv"), "{ms:.0f}", True),
        (("left.csv", "right.csv"), "{t:.2f}", True),
        (("imu1.csv", "imu2.csv"), "{t:.2f}", True),
        (("day1.csv", "day2.csv"), "{t:.2f}", False),
    ],
)
def test_files_that_cover_the_same_time_are_never_stacked_silently(names, form, is_told):
    for name, signal in zip(names, (motion, lambda t: motion(2 * t)), strict=True):
        write(name, ["time,x,y,z", *lines(form + ",{xyz}", signal=signal)])
    if "ms" in form:  # with dates, they may as well be two people's
        assert f"{names[1]} and {names[0]} were recorded at the same time" in check(code=1)
    frame, told = read(file_pattern="**")
    assert len(frame) == 1000 and (f"{names[1]} covers the same time as {names[0]}" in told) == is_told
    assert is_told or "each a recording by itself" in check()


def test_activities_with_sensors_names_are_not_joined():
    for name in ("rotation", "acceleration"):
        write(f"{name}.csv", ["time,acc_x,acc_y,acc_z", *own(turning if name == "rotation" else motion)[1:]])
    assert read()[0].shape == (1000, 7)


def interleaved(column="sensor", names=("acc", "gyro"), run=1):
    both = [
        lines("{t:.3f}," + name + ",{xyz}", signal=signal, offset=offset)
        for name, signal, offset in zip(names, (motion, turning), (0, 0.004), strict=True)
    ]
    return [
        f"time,{column},x,y,z",
        *(row for at in range(0, 500, run) for rows in both for row in rows[at : at + run]),
    ]


@pytest.mark.parametrize("run", [1, 36, 500], ids=["by row", "by packet", "one after the other"])
@pytest.mark.parametrize("settings", [{}, {"sensor_column": "Sensor"}, {"channels": "x,y,z"}])
def test_interleaved_rows(run, settings):
    write("a.csv", interleaved(run=run))
    frame, told = read(**settings)
    assert (channels(frame), len(frame), frame.attrs["sample_rate"], told) == (ACC + GYRO, 500, 50, "")
    assert_both(frame)


@pytest.mark.parametrize(
    ("column", "names"), [("kind", ("a", "g")), ("device", ("left", "right")), ("id", ("1", "4"))]
)
@pytest.mark.parametrize("settings", [{}, {"channels": "x,y,z"}])
def test_rows_that_take_turns_are_never_one_signal(column, names, settings):
    write("a.csv", interleaved(column, names))
    with pytest.raises(FedsenseError, match=f"sensor-column='{column}'"):
        read(**settings)
    assert_both(read(sensor_column=column, **settings)[0])


def test_interleaved_sensors_may_each_fill_their_own_columns():
    rows = zip(lines("{t:.3f},acc,{xyz},,,"), lines("{t:.3f},gyro,,,,{xyz}", signal=turning), strict=True)
    write("a.csv", ["time,sensor,ax,ay,az,gx,gy,gz", *(row for pair in rows for row in pair)])
    frame, told = read()
    assert (channels(frame), told) == (["ax", "ay", "az", "gx", "gy", "gz"], "")
    assert_both(frame)


BOOKKEEPING = {
    "PacketCounter": "{n}",
    "sample_count": "{n}",
    "seqNo": "{n}",
    "mystery": "{n}",
    "uptime": "{us}",
    "host": "{ms:.0f}",
    "since_boot": "{t:.3f}",
    "gyroTimestamp(s)": "{t:.3f}",
    "Status": "0",
    "state": "ok",
    "Battery (%)": "80",
    "vbat_mV": "3900",
    "RSSI": "-60",
}


@pytest.mark.parametrize(("name", "form"), BOOKKEEPING.items())
def test_no_clock_counter_status_or_battery_is_a_channel_unless_named(name, form):
    write("a.csv", [f"time,x,y,z,{name},temperature", *lines("{t:.2f},{xyz}," + form + ",21.5")])
    assert channels(read()[0]) == ["temperature", *XYZ] and f"ignored {name}" in check()
    if form != "ok":
        assert channels(read(channels=f"x,{name}")[0]) == ["x", name]


def test_a_column_that_is_never_filled_is_no_channel():
    write("a.csv", ["time,x,y,z,pressure", *lines("{t:.2f},{xyz},null")])
    assert read()[0].shape == (500, 7) and "empty pressure" in check()


def test_an_axis_is_a_channel_whatever_else_it_looks_like():
    write("a.csv", ["time,acc_x_count,y", *lines("{t:.2f},{n},{n}")])
    assert channels(read()[0]) == ["acc_x_count", "y"]


@pytest.mark.parametrize(
    ("form", "first", "settings"),
    [
        ("{xyz}", 1, {"sample_rate": 50}),
        ("{t:.2f},{xyz}", 2, {}),
        ("{n},{ms:.0f},{xyz}", 3, {}),
        ("7,Walking,{ns},{xyz};", 4, {}),
    ],
)
def test_with_no_header_the_channels_are_numbered(form, first, settings):
    write("a.txt", lines(form))
    frame, _ = read(**settings)
    assert channels(frame) == [f"column{first + axis}" for axis in range(3)]
    assert frame.attrs["sample_rate"] == 50 and set(frame["label"].dropna()) == (
        {"Walking"} if first == 4 else set()
    )
    assert_signal(frame, channels(frame))


def test_advice_never_makes_measurements_into_labels():
    write(
        "a.csv",
        ["time,x,y,z", *(f"{n / 50},{cells(row)} g" for n, row in enumerate(motion(np.arange(99) / 50)))],
    )
    with pytest.raises(FedsenseError, match="not numbers") as caught:
        read()
    assert "label-column" not in str(caught.value)
    write("a.csv", plain())
    with pytest.raises(FedsenseError, match="holds measurements"):
        read(label_column="z")
