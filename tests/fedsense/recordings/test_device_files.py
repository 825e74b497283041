"""ActiGraph's and GENEActiv's own files, written here as their makers describe them."""

import io
import struct
import zipfile
from contextlib import suppress
from functools import reduce
from operator import xor

import numpy as np
import pandas as pd
import pytest

from fedsense import FedsenseError
from fedsense.recordings.formats import actigraph, binary
from tests.fedsense.recordings.files import EPOCH, START, assert_signal, channels, check, motion, read, write
from tests.helpers import ROOT

DEVICES = ROOT.parent / "shared/data/devices"
RATE, SCALE = 30, 256


def twelve_bits(counts):
    return bytes.fromhex("".join(f"{count & 0xFFF:03x}" for count in counts.ravel()))


def record(kind, second, content):
    body = struct.pack("<BBIH", 0x1E, kind, EPOCH + second, len(content)) + content
    return body + bytes([reduce(xor, body, 0xFF)])


def samples(second, kind=26):
    counts = np.rint(SCALE * motion(second + np.arange(RATE) / RATE)).astype("<i2")
    return record(kind, second, counts.tobytes() if kind == 26 else twelve_bits(counts[:, [1, 0, 2]]))


def gt3x(log):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("log.bin", b"".join(log))
        info = f"Serial Number: TAS1\nSample Rate: {RATE}\nAcceleration Scale: {SCALE},0\nTimeZone: -05:00:00"
        archive.writestr("info.txt", info)
    return content.getvalue()


def geneactiv(pages=4, rate="50.0", notes="none"):
    lines = ["Device Identity", "Device Unique Serial Code:012345", "Time Zone:GMT +01:00", f"Notes:{notes}"]
    lines += [f"{axis} {key}" for axis in "xyz" for key in ("gain:25600", "offset:0")]
    for page in range(pages):
        counts = np.rint(256 * motion(6 * page + np.arange(300) / 50)).astype(int)
        lines += ["Recorded Data", "Device Unique Serial Code:012345"]
        lines += [f"Page Time:{START:%Y-%m-%d %H:%M}:{6 * page:02}:000", f"Measurement Frequency:{rate}"]
        lines.append(twelve_bits(np.c_[counts, np.zeros(300, int)]).hex().upper())
    return "\r\n".join(lines).encode()


@pytest.mark.parametrize("kind", [0, 26])
def test_both_kinds_of_record_are_read_in_parts_and_past_padding(kind, monkeypatch):
    monkeypatch.setattr(actigraph, "CHUNK_BYTES", 1000)
    write("ann/a.gt3x", gt3x(samples(second, kind) + bytes(second % 3 * 50) for second in range(20)))
    frame, said = read()
    assert (len(frame), said) == (20 * RATE, "")
    assert_signal(frame, channels(frame), tolerance=1 / SCALE)


def test_idle_sleep_holds_the_last_value():
    idle = [record(3, 5, b"\x08"), record(3, 65, b"\x09")]
    write("ann/a.gt3x", gt3x([*map(samples, range(5)), *idle, *map(samples, range(65, 70))]))
    frame = read()[0]
    assert len(frame) == 70 * RATE
    assert len(frame[channels(frame)][5 * RATE - 1 : 65 * RATE].drop_duplicates()) == 1


def test_a_bad_byte_costs_its_record_alone():
    log = [bytearray(samples(second)) for second in range(20)]
    log[5][40] ^= 1
    log[9][6] = 255  # its size
    write("ann/a.gt3x", gt3x(log))
    frame, said = read()
    assert set(range(20)) - set(frame["time"].astype(int) - EPOCH) == {5, 9}
    assert "is damaged" in said


def test_a_small_file_cannot_stand_for_years_of_idling():
    write("ann/a.gt3x", gt3x([*map(samples, range(5)), record(3, 5, b"\x08"), samples(10**8)]))
    frame, said = read()
    assert len(frame) <= 6 * RATE
    assert "idles for longer than the limit" in said


@pytest.mark.parametrize("how", [{}, {"rate": "50,0"}, {"notes": "left arm\r\nx gain:1"}])
def test_geneactiv_pages(how, monkeypatch):
    monkeypatch.setattr(binary, "CHUNK_BYTES", 5000)
    write("ann/a.bin", geneactiv(**how))
    frame, said = read()
    assert (len(frame), frame.attrs["sample_rate"], said) == (1200, 50, "")
    assert_signal(frame, channels(frame), tolerance=1 / 256)


@pytest.mark.parametrize("name", ["a.gt3x", "a.bin"])
def test_a_mutated_file_gives_its_own_samples_or_a_message(name):
    sound = geneactiv() if name == "a.bin" else gt3x(map(samples, range(24)))
    rng = np.random.default_rng(0)
    lengths = []
    for _ in range(30):
        content = bytearray(sound)
        for at in rng.integers(len(content), size=rng.integers(1, 4)):
            content[at : at + rng.choice([1, 1, 1, 0, 30])] = rng.bytes(1)
        write(f"ann/{name}", bytes(content))
        with suppress(FedsenseError):
            frame = read()[0]
            lengths.append(len(frame) / frame.attrs["sample_rate"])
    assert len(lengths) >= 5
    assert np.median(lengths) >= 12
    assert max(lengths) <= 25


def test_another_tools_epochs_are_refused():
    rows = [f"2024-03-14 09:{at // 12:02}:{at % 12 * 5:02},0.0{at % 7},{at % 40}" for at in range(600)]
    write("ann/a.csv", ["timestamp,ENMO,anglez", *rows])
    assert "raw" in check(code=1)


@pytest.mark.skipif(not DEVICES.exists(), reason="the real files are not at hand")
@pytest.mark.parametrize(
    ("name", "count", "start", "mean"),
    [
        ("link.gt3x", 16_200, "2019-02-14 08:58", (0.144, -0.293, 0.466)),
        ("link_idle_sleep.gt3x", 215_200, "2019-09-17 18:40", (-0.916, -0.023, 0.024)),
        ("actigraph_idle_sleep.gt3x", 53_040, "2020-08-26 10:09", (-0.010, 0.004, -0.165)),
    ],
)
def test_real_files_give_what_their_makers_tool_gives(name, count, start, mean):
    frame = read(DEVICES / name)[0]
    assert (len(frame), frame["time"][0]) == (count, pd.Timestamp(start).timestamp())
    assert frame[channels(frame)].mean().tolist() == pytest.approx(mean, abs=1e-3)
