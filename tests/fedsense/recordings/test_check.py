"""What `check` and a run say of a folder."""

import pytest

import fedsense
from tests.fedsense.recordings.files import check, lines, own, plain, shaken, write


def test_it_says_what_it_understood():
    write("ann/a.csv", ["Battery,time_ms,x,y,z,activity", *lines("80,{ms:.0f},{xyz},walking")])
    assert (
        "ann/a.csv: clock 'time_ms' in ms; rate 50 Hz; channels x, y, z; labels in 'activity'; ignored "
        "Battery." in check()
    )


def test_one_cause_in_many_files_is_one_line():
    for number in range(40):
        write(
            f"p{number % 8}/walk {number}.csv", ["x,y,z", *lines("{xyz}", seconds=3, signal=shaken(number))]
        )
    (line,) = check(code=1).splitlines()
    assert "has no time column. Set sample-rate" in line and "40 altogether" in line
    with pytest.raises(
        fedsense.FedsenseError, match=r"^p0/walk 0.csv has no time column. Set sample-rate"
    ) as caught:
        fedsense.run(dataset="recordings", data_dir="data", strategy="feduhd", output_dir="run")
    assert len(str(caught.value)) < 600
    assert (
        fedsense.run(
            dataset="recordings",
            data_dir="data",
            strategy="feduhd",
            output_dir="run",
            sample_rate=50,
            num_rounds=1,
        ).summary["rounds"]
        == 1
    )


def test_a_device_with_nothing_readable_is_named(capsys):
    write("p1/day.csv", plain())
    write("p2/export.mat", b"MATLAB")
    text = "Warning: Device p2 has nothing readable, and is left out. It holds: p2/export.mat."
    fedsense.run(dataset="recordings", data_dir="data", strategy="feduhd", num_rounds=1, progress=True)
    assert text in check() and text in capsys.readouterr().err


def test_flat_channels_are_named():
    write("ann/a.csv", plain())
    write("bob/a.csv", ["time,x,y,z", *(row.rpartition(",")[0] + ",1.0" for row in plain()[1:])])
    assert "Warning: bob/a.csv is flat: z never varies" in check()
    write("bob/a.csv", ["time,x,y,z", *lines("{t:.2f},0,0,1")])
    assert "Problem: Device bob is flat in every channel" in check(code=1)


def test_one_spike_is_no_other_unit():
    for device in "abc":
        write(f"{device}/a.csv", own())
    write("c/a.csv", [*plain()[:300], "5.98,4500,0.1,1.0", *plain()[301:]])
    output = check()
    assert (
        "c/a.csv, row 301, column 'x': 4500 is a spike" in output
        and "m/s²" not in output
        and "units" not in output
    )
