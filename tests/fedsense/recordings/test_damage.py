"""Damage costs only the damaged rows."""

import gzip
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common import limits
from fedsense import FedsenseError
from fedsense.recordings.layout import snapshot
from tests.fedsense.recordings.files import assert_signal, check, lines, plain, read, write

XYZ = ["x", "y", "z"]
FORMS = {"numbers": "{t:.2f},{xyz},walking", "dates": "{date:%Y-%m-%d %H:%M:%S}.{mmm},{xyz},walking"}


def sound(form="numbers"):
    return [line.encode() for line in ("time,x,y,z,label", *lines(FORMS[form]))]


def with_cell(column, cell):
    return lambda row, _: [b",".join(cell if at == column else old for at, old in enumerate(row.split(b",")))]


DAMAGE = {
    "a garbled cell": with_cell(1, b"0.1x3"),
    "a formula": with_cell(3, b"=1+1"),
    "a garbled time": with_cell(0, b"soon"),
    "a huge value": with_cell(2, b"1e30"),
    "a spike": with_cell(1, b"32767"),
    "a stray quote": with_cell(2, b'"0.3'),
    "a stray byte": with_cell(4, b"walk\xffing"),
    "NUL bytes": lambda row, _: [b"\0" * 300 + row],
    "joined lines": lambda row, _: [row[:-12] + row],
    "a torn line": lambda row, _: [row[:-22]],
    "a message": lambda row, _: [b"battery low", row],
    "a repeated header": lambda row, header: [header, row],
    "zeros": lambda row, _: [row.split(b",")[0] + b",0,0,0,walking"],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("at", [4, 30, 300])
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_row_is_left_out_and_named(kind, at, form):
    rows = sound(form)
    rows[at : at + 1] = DAMAGE[kind](rows[at], rows[0])
    write("pi/day.csv", b"\n".join(rows) + b"\n")
    frame, told = read()
    assert (len(frame), set(frame["label"]), list(frame.columns[4:])) == (500, {"walking"}, XYZ)
    assert_signal(frame, XYZ, tolerance=0.012)
    assert re.match(rf"pi/day.csv, row {at + 1}\b", told) and told.count("pi/day.csv") == 1


@pytest.mark.parametrize(
    "end",
    [
        b"1",
        b"10.00,0.1",
        b"10.00,0.00000,0.1,0.9,walk",
        b"\0" * 3 * limits.MAX_LINE_LENGTH,
        b"10.00,0.0\0\0\0",
        b'10.00,"0',
    ],
    ids=lambda end: repr(end[-12:]),
)
def test_a_torn_last_line(end):
    write("day.csv", b"\n".join([*sound(), end]))
    frame, told = read()
    assert (len(frame), set(frame["label"])) == (500, {"walking"}) and "day.csv, row 502" in told


def test_a_last_number_that_is_cut_short_is_not_a_sample():
    write("day.csv", "\n".join(plain())[:-4])
    assert len(read()[0]) == 499


def test_a_gzip_file_that_is_still_being_written():
    packed = gzip.compress(b"\n".join(sound()))
    write("day.csv.gz", packed[: len(packed) // 2])
    frame, told = read()
    assert 200 < len(frame) < 300 and "cut off" in told
    assert_signal(frame, XYZ)


def test_two_stray_quotes_do_not_swallow_the_rows_between_them():
    rows = sound()
    rows[100], rows[110] = rows[100].replace(b"walking", b'"walking'), rows[110] + b'"'
    write("day.csv", b"\n".join(rows))
    frame, told = read()
    assert_signal(frame, XYZ, tolerance=0.012)
    assert len(frame) == 500 and "row 101" in told and "row 111" in told


@given(st.lists(st.tuples(st.integers(100, 19_000), st.binary(max_size=4), st.integers(0, 9)), max_size=8))
def test_any_few_bytes_cost_at_most_their_rows(edits):
    content = b"\n".join(sound())
    for at, new, cut in edits:
        content = content[:at] + new + content[at + cut :]
    write("day.csv", content)
    frame, _ = read()
    errors = abs(frame["x"] - 0.4 * np.sin(2 * np.pi * 1.9 * frame["time"]))
    assert (errors < 0.05).sum() >= 500 - 3 * len(edits)


def test_a_file_past_the_stated_share_is_refused():
    rows = sound()
    for count, is_refused in ((50, False), (51, True)):
        write(
            "day.csv",
            b"\n".join(row + b",1" if at % 9 == 8 and at < 9 * count else row for at, row in enumerate(rows)),
        )
        output = check(code=int(is_refused))
        assert (
            "Problem: day.csv, row 9: 6 cells" in output and "over 10% is refused" in output
        ) == is_refused


def test_labels_in_another_encoding_are_no_damage():
    write(
        "day.csv",
        b"\n".join(
            row.replace(b"walking", b"l\xe4uft") if at > 470 else row for at, row in enumerate(sound())
        ),
    )
    with pytest.raises(FedsenseError, match="encoding=cp1252"):
        read()
    assert set(read(encoding="cp1252")[0]["label"]) == {"walking", "läuft"}


def test_a_second_header_in_another_order_is_refused():
    write("day.csv", [*plain(), "time,z,y,x", *plain(offset=10)[1:]])
    with pytest.raises(FedsenseError, match="row 502: another header"):
        read()


@pytest.mark.parametrize("start", [0, 3])
def test_idle_zeros_are_a_gap(start):
    rows = plain()
    rows[1 + 50 * start : 251 + 50 * start] = lines("{t:.4f},0.000,0.000,0.000", seconds=5, offset=start)
    write("day.csv", rows)
    frame, told = read()
    assert len(frame) == 250 and f"row {2 + 50 * start}: it reads exactly 0" in told


def test_a_gyroscope_at_rest_and_an_impact_are_signal():
    rows = ["time,ax,ay,az,gx,gy,gz", *lines("{t:.2f},0.01,0.02,1.0,0,0,0")]
    rows[300] = "5.98,15.9,-12.0,1.0,25.0,0,0"
    write("day.csv", rows)
    frame, told = read()
    assert (len(frame), frame["ax"].max()) == (500, np.float32(15.9)) and "left out" not in told


def test_millions_of_blank_lines_are_passed_over():
    rows = plain()
    write(
        "day.csv.gz", gzip.compress("\n".join([*rows[:300], "\n" * 8_000_000, *rows[300:], "oops"]).encode())
    )
    frame, told = read()
    assert len(frame) == 500 and "row 8000503" in told


def test_a_file_over_the_limit_is_refused_before_it_is_read(monkeypatch):
    with write("day.csv", plain()).open("r+b") as file:
        file.truncate(5 * 2**30)
    monkeypatch.setattr(snapshot, "_digest", None)
    with pytest.raises(FedsenseError, match=r"day\.csv is over the limit of 4 GiB"):
        read()
