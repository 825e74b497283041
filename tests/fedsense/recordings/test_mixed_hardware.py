"""Devices that differ in units, in names, in signs and in sensors."""

import re
import shutil

import numpy as np
import pytest

import fedsense
from fedsense.recordings.axes import meanings
from tests.fedsense.recordings.files import (
    EPOCH,
    assert_signal,
    cells,
    channels,
    check,
    motion,
    read,
    shaken,
    turning,
    write,
)
from tests.helpers import ROOT

G = 9.80665
TIMES = np.arange(1000) / 50
NAMES = ["acc_x", "acc_y", "acc_z", "gyro_x", "gyro_y", "gyro_z"]


def device(name, header, seed, one_g=1.0, one_radian=1.0):
    pace = np.where(TIMES < 10, TIMES, 2 * TIMES)
    values = np.hstack([one_g * shaken(seed)(pace), one_radian * turning(pace)])[:, : header.count(",") + 1]
    rows = (
        f"{t:.2f},{cells(row)},{'slow' if t < 10 else 'fast'}" for t, row in zip(TIMES, values, strict=True)
    )
    return write(f"{name}/a.csv", [f"time,{header},label", *rows])


def sensor_logger(name, platform, standardised="false", sensors=("Accelerometer", "Gravity")):
    sign = -1 if (platform, standardised) == ("ios", "false") else 1
    parts = {"Accelerometer": motion(TIMES) - [0, 0, 1], "Gravity": np.tile([0, 0, 1], (1000, 1))}
    for sensor in sensors:
        values = sign * G * parts[sensor][:, ::-1] + 1e-4 * len(name)
        rows = (
            f"{EPOCH * 10**9 + round(t * 1e9)},{t:.2f},{cells(v)}" for t, v in zip(TIMES, values, strict=True)
        )
        write(f"{name}/{sensor}.csv", ["time,seconds_elapsed,z,y,x", *rows])
    write(f"{name}/Metadata.csv", ["version,platform,standardisation", f"3,{platform},{standardised}"])


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        *(
            (name, ("acc", "", "x"))
            for name in ("ax", "acc_x", "Accel-X (g)", "accX", "x_acc", "Accelerometer X [m/s^2]", "acc_x_mg")
        ),
        *(
            (name, ("gyro", "", "z"))
            for name in ("gz", "GyroZ", "wz", "rotationRate.z", "/imu/angular_velocity/z")
        ),
        ("userAcceleration.y", ("linear", "", "y")),
        ("gFx", ("total", "", "x")),
        ("wrist_acc_y", ("acc", "wrist", "y")),
        ("lux", None),
    ],
)
def test_what_a_name_means(name, meaning):
    assert meanings([name]) == [meaning]


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.slow
def test_a_phone_and_a_watch_train_and_predict_as_one(private):
    for seed, name in enumerate(("ann", "bob")):
        device(name, ",".join(NAMES), seed)
    same = device("cy", ",".join(NAMES), 2).read_bytes()
    settings = {"data_dir": "data", "strategy": "pooled", "window": 32, "secure_sum": private}
    alike = fedsense.load_model(fedsense.run(**settings).output_dir)
    path = device("cy", "ax,ay,az,gx,gy,gz", 2, G, 180 / np.pi)
    assert "cy/a.csv: acc_x, acc_y, acc_z converted from m/s2 to g" in check()
    run = fedsense.run(**settings)
    assert "Device cy is converted from m/s2, deg/s to g, rad/s." in run.summary["warnings"]
    model = fedsense.load_model(run.output_dir)
    assert model.channels == tuple(NAMES) and model.units == ("g", "rad/s", "with-gravity")
    expected = [each.confidence for each in alike.predict_recording(write("../same.csv", same))]
    for each in (alike, model):
        np.testing.assert_allclose(
            [found.confidence for found in each.predict_recording(path)], expected, atol=0.01
        )


def test_the_setting_for_what_all_have_is_named_and_works():
    device("ann", ",".join(NAMES), 0)
    device("bob", "ax,ay,az,gx,gy,gz", 1, G)
    device("cy", "x,y,z", 2, 1000)
    (advice,) = set(re.findall(r"set (channels=\S+)", check(code=1)))
    with pytest.raises(fedsense.FedsenseError, match=advice):
        fedsense.run(data_dir="data", strategy="pooled")
    assert advice == "channels=acc_x,acc_y,acc_z" and "Ready" in check(advice)
    means = read(channels=advice[9:], units="g")[0].groupby("device")["acc_z"].mean()
    np.testing.assert_allclose(means, 1, atol=0.02)


def test_sensor_loggers_signs_and_gravity():
    for name, *metadata in (("a", "android"), ("bb", "ios"), ("ccc", "ios", "true")):
        sensor_logger(name, *metadata)
    for _, own in read()[0].groupby("device"):
        assert_signal(own, channels(own)[:3], lambda t: G * (motion(t) - [0, 0, 1]))
    assert "Ready" in check()
    write(
        "watch/a.csv",
        ["time,ax,ay,az", *(f"{t:.2f},{cells(v)}" for t, v in zip(TIMES, motion(TIMES), strict=True))],
    )
    assert "set channels=ax,ay,az" in check(code=1)
    for _, own in read(channels="ax,ay,az", units="g")[0].groupby("device"):
        assert_signal(own, ["ax", "ay", "az"])
    shutil.rmtree("data/a")
    sensor_logger("a", "android", sensors=["Accelerometer"])
    assert "a/Accelerometer.csv: its acceleration lacks gravity" in check("channels=ax,ay,az", code=1)


def test_a_stored_model_of_format_2_converts_only_the_scale():
    stored = next((ROOT / "tests/fixtures/format-2").glob("*recordings*/model.safetensors"))
    model = fedsense.load_model(stored)
    assert model.units == ("as-recorded", "g")
    answers = [
        [each.label for each in model.predict_recording(device(str(one), ",".join(NAMES), 0, one))]
        for one in (1, G)
    ]
    assert answers[0] == answers[1]
