"""Spreadsheets, archives, JSON and sensors' own files."""

import io
import json
import struct
import zipfile
from datetime import datetime, time, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import fedsense
from fedsense.recordings.formats import axivity
from tests.fedsense.recordings.files import (
    EPOCH,
    START,
    account,
    assert_signal,
    channels,
    check,
    labels,
    lines,
    motion,
    plain,
    read,
    turning,
    write,
)
from tests.helpers import ROOT

TIMES = np.arange(500) / 50


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def archive(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as file:
        for name, rows in files.items():
            file.writestr(name, "\n".join(rows) + "\n")
    return content.getvalue()


def dated_rows():
    return [
        ["time", "x", "y", "z"],
        *([START + timedelta(seconds=t), *v] for t, v in zip(TIMES, motion(TIMES).tolist(), strict=True)),
    ]


def test_a_workbook_with_a_title_a_diary_and_an_empty_sheet():
    diary = [
        ["Ann's day"],
        [],
        ["Date", "From", "To", "Activity"],
        [datetime(2024, 3, 14), time(8, 30), time(9, 0, 6), "walking"],
        [None, time(9, 0, 6), time(13), "sitting"],
    ]
    write("ann/monday.xlsx", workbook(Data=[["Wrist"], [], *dated_rows()], Diary=diary, Sheet3=[]))
    frame, said = read()
    assert_signal(frame, list("xyz"))
    assert (frame["time"][0], labels(frame)) == (EPOCH, {"walking": 6, "sitting": 4})
    assert "states 16,200 s of labels for ann, and 10 s lie on the signal" in said


def test_a_stray_cell_far_away_is_refused_before_it_takes_all_memory():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "time", 1
    book.save(write("ann/a.xlsx", b""))
    assert "ann/a.xlsx spans over 30,000,000 cells" in check(code=1)


def test_a_zip_is_read_in_place_and_is_no_device():
    header = "Time (s),{0} x ({1}),{0} y ({1}),{0} z ({1})"
    files = {
        "Accelerometer.csv": [
            header.format("Acceleration", "m/s^2"),
            *lines("{t:.2f},{xyz}", signal=lambda t: 9.81 * motion(t)),
        ],
        "Gyroscope.csv": [header.format("Gyroscope", "rad/s"), *lines("{t:.2f},{xyz}", signal=turning)],
        "meta/device.csv": ["property,value", "version,1.1"],
        "__MACOSX/._Gyroscope.csv": ["junk"],
    }
    path = write("Gyroscope and more 2024.zip", archive(files))
    for place in ("data", path):
        frame, said = read(place)
        assert (len(frame), len(channels(frame)), said) == (500, 6, "")
        assert_signal(frame, channels(frame)[3:], turning)
    assert set(read()[0]["device"]) == {"data"}
    run = fedsense.run(data_dir="data", strategy="feduhd", num_rounds=1, num_clusters=2, dimension=64)
    assert len(list(fedsense.load_model(run.output_dir).predict_recording(path))) == 6


def test_json_of_edge_impulse_of_sensor_logger_and_of_records():
    sensors = [{"name": f"acc{axis}", "units": "g"} for axis in "XYZ"]
    values = motion(np.arange(625) / 62.5).tolist()
    frame, _ = read(
        write(
            "a/walk.1.json",
            json.dumps({"payload": {"interval_ms": 16, "sensors": sensors, "values": values}}),
        )
    )
    assert (frame.attrs["sample_rate"], len(frame)) == (62.5, 625)
    assert_signal(frame, ["accX", "accY", "accZ"])

    records = [
        {
            "sensor": sensor,
            "time": str(EPOCH * 10**9 + round(t * 1e9)),
            "seconds_elapsed": str(t),
            **dict(zip("xyz", map(str, row), strict=True)),
        }
        for sensor, signal in (("Accelerometer", lambda t: turning(3 * t)), ("Gyroscope", turning))
        for t, row in zip(TIMES, signal(TIMES).tolist(), strict=True)
    ]
    others = [{"sensor": "Location", "time": "1", "latitude": "5"}, {"sensor": "Metadata", "platform": "ios"}]
    frame, _ = read(write("b/day.json", json.dumps(records + others)))
    assert_signal(frame, channels(frame)[:3], lambda t: -turning(3 * t))
    assert_signal(frame, channels(frame)[3:], turning)

    rows = [{"t": t, "acc": row} for t, row in zip(TIMES, motion(TIMES).tolist(), strict=True)]
    for name, text in (
        ("c/a.json", json.dumps({"data": rows})),
        ("d/a.jsonl", "\n".join(map(json.dumps, rows))),
    ):
        assert_signal(read(write(name, text))[0], ["acc_x", "acc_y", "acc_z"])


def test_no_file_is_passed_over_in_silence():
    write("ann/monday.csv", plain())
    for name, content in {
        "tuesday.mat": b"MATLAB",
        "setup.json": '{"rate": 50}',
        "photo.jpg": b"JFIF",
    }.items():
        write(f"ann/{name}", content)
    found = account()
    roles = {file["name"]: file["role"] for file in found["devices"]["ann"]["files"]}
    assert roles == {"ann/monday.csv": "recording"} | dict.fromkeys(
        ["ann/photo.jpg", "ann/setup.json", "ann/tuesday.mat"], "left out"
    )
    assert [text.split()[0] for text in found["warnings"]] == ["ann/setup.json", "ann/tuesday.mat"]


@pytest.mark.parametrize("name", ["a.cwa", "a.gt3x", "a.bin", "a.xlsx", "a.zip"])
def test_a_file_that_its_library_cannot_read_is_refused_by_name(name):
    write("ann/monday.csv", plain())
    write(f"ann/{name}", b"MD" + bytes(3000))
    assert f"Problem: ann/{name} " in check(code=1)


def cwa(sectors, rate=99.0):
    """An AX3's file, set to 100 Hz, with 80 samples in a sector."""
    header = bytearray(1024)
    struct.pack_into("<2sH", header, 0, b"MD", 1020)
    header[36] = 0x4A
    parts = [bytes(header)]
    for number in range(sectors):
        sector, times = bytearray(512), (80 * number + np.arange(80)) / rate
        at = START + timedelta(seconds=times[0])
        stamp = (
            (at.year - 2000) << 26
            | at.month << 22
            | at.day << 17
            | at.hour << 12
            | at.minute << 6
            | at.second
        )
        fraction = round(at.microsecond * 32768 / 1e6)
        struct.pack_into("<2sHHIII", sector, 0, b"AX", 508, 0x8000 | fraction, 0, number, stamp)
        struct.pack_into("<BBhH", sector, 24, 0x4A, 0x32, -int(fraction * 100 / 32768), 80)
        sector[30:510] = np.rint(256 * motion(times)).astype("<i2").tobytes()
        struct.pack_into("<H", sector, 510, -int(np.frombuffer(sector, "<u2").sum()) % 65536)
        parts.append(bytes(sector))
    return b"".join(parts)


def test_a_cwa_file_is_read_in_parts_and_a_bad_block_is_a_gap(monkeypatch):
    monkeypatch.setattr(axivity, "SECTORS_AT_ONCE", 16)
    content = bytearray(cwa(50))
    content[1024 + 20 * 512 + 100] ^= 1
    write("ann/a.cwa", bytes(content))
    frame, said = read()
    assert_signal(frame, list("xyz"), tolerance=0.04)
    assert "ann/a.cwa: sector 20 failed checksum" in said and frame["time"][0] == EPOCH
    seconds = account()["devices"]["ann"]["seconds"]
    assert seconds == pytest.approx(
        {"measured": 49 * 80 / 99, "filled": 0, "upsampled": 0, "gap": 80 / 99}, abs=0.03
    )


@pytest.mark.parametrize(
    ("name", "seconds", "start", "mean"),
    [
        ("actigraph.gt3x", 81, "2024-04-30 14:53:00", (-0.436, -0.321, 0.054)),
        ("geneactiv.bin", 100, "2024-04-30 15:13:30", (-0.380, -0.557, 0.227)),
        ("GENEActiv_testfile.bin", 58.7, "2013-05-30 10:12:54.5", (-0.517, 0.290, -0.456)),
        ("ax3_testfile.cwa", 175.9, "2019-02-26 10:55:06", (0.778, 0.127, 0.292)),
        ("ax6_testfile.cwa", 114.3, "2019-12-23 21:04:06.7", (0.016, 0.211, 0.074)),
    ],
)
def test_real_files(name, seconds, start, mean):
    if not (path := Path(ROOT.parent, "shared/data/devices", name)).exists():
        pytest.skip("the real sensors' files are not at hand")
    frame, _ = read(path)
    assert len(frame) / frame.attrs["sample_rate"] == pytest.approx(seconds, abs=0.15)
    assert frame["time"][0] == pytest.approx(np.datetime64(start, "ms").astype(float) / 1000, abs=0.05)
    np.testing.assert_allclose(frame[list("xyz")].mean(), mean, atol=0.003)
