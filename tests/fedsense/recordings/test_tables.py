"""Reading recordings as people really save them."""

import gzip
import io
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from common import limits
from common.errors import FedsenseError
from fedsense.config.resolve import parse_settings
from fedsense.data.recordings import training_windows
from fedsense.data.sources import simulated_devices
from fedsense.recordings import text
from fedsense.recordings.layout.listing import find_recordings

ROWS = 200
START = datetime(2024, 3, 14, 23, 59, 58)


def clean_rows():
    values = np.random.default_rng(0).normal(size=(ROWS, 2))
    rows = [
        [f"{n / 50:.2f}", f"{x:.4f}", f"{y:.4f}", "gehen" if n < 120 else "坐"]
        for n, (x, y) in enumerate(values)
    ]
    return [["time", "acc_x", "acc_y", "label"], *rows]


def as_text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def read(content, name="a.csv", **settings):
    path = Path("data/dev") / name
    path.parent.mkdir(parents=True, exist_ok=True)
    for old in path.parent.iterdir():
        old.unlink()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    chosen = parse_settings({"window": 16, **settings})
    return training_windows(find_recordings(Path("data"), chosen).files, chosen)


def content_of(found):
    names = np.array([*found.signal.index.classes, ""])[found.labels]
    return found.windows[:].tolist(), [name.casefold() for name in names.tolist()]


def with_times(spell, name="time"):
    header, *rows = clean_rows()
    return as_text([[name, *header[1:]], *([spell(n), *row[1:]] for n, row in enumerate(rows))], ";")


def dated(form):
    return with_times(lambda n: (START + timedelta(milliseconds=20 * n)).strftime(form))


def parquet(**options):
    frame = pd.read_csv(io.StringIO(as_text(clean_rows())))
    return frame.assign(time=pd.to_datetime(frame["time"] * 1000, unit="ms").dt.round("ms")).to_parquet(
        **options
    )


CLEAN = as_text(clean_rows())
HEADER, BODY = CLEAN.split("\n", 1)
SAME = {
    "semicolons and decimal commas": (as_text(clean_rows(), ";").replace(".", ","),),
    "quoted decimal commas": (
        as_text([[f'"{cell}"' for cell in row] for row in clean_rows()]).replace(".", ","),
    ),
    "tabs": (as_text(clean_rows(), "\t"), "a.TSV"),
    "whitespace": (as_text([["", *row] for row in clean_rows()], "   "), "a.txt"),
    "spaces after commas": (as_text(clean_rows(), " , "),),
    "BOM and CRLF": ("\ufeff" + as_text(clean_rows(), end="\r\n"),),
    "CR": (as_text(clean_rows(), end="\r"),),
    "no last line feed": (CLEAN.rstrip(),),
    "title": ("Export of 2024-03-14\nRate,50\n\n" + CLEAN,),
    "padded title": ("Trial 3,,,\n,,,\n" + CLEAN,),
    "row of units": (f"{HEADER}\ns,g,g,\n{BODY}".replace("s,g,g,", "[s],[g],[g],"),),
    "units that all differ": (f"{HEADER}\ns,g,m/s2,text\n{BODY}",),
    "blank rows": (CLEAN.replace("\n", "\n\n,,,\n", 90) + "\n  \n",),
    "trailing separators": (as_text(clean_rows(), end=",,\n"),),
    "reordered": (as_text([row[::-1] for row in clean_rows()]),),
    "re-cased": (f"{HEADER.upper()}\n{BODY.replace('gehen', 'Gehen ', 30)}",),
    "index column": (as_text([[str(n - 1) if n else "", *row] for n, row in enumerate(clean_rows())]),),
    "no header": (BODY,),
    "a semicolon after each row": (as_text(clean_rows(), end=";\n"),),
    "a note of two lines": (CLEAN.replace("label", "label,note").replace("坐", '坐,"one\ntwo, 3"', 1),),
    "gzip": (gzip.compress(CLEAN.encode()), "a.csv.gz"),
    "parquet": (parquet(), "a.parquet"),
    "parquet with its index": (parquet(index=True), "a.parquet"),
    "gzipped parquet": (gzip.compress(parquet()), "a.parquet.gz"),
    "milliseconds": (with_times(lambda n: str(20 * n + 5000)),),
    "epoch seconds": (with_times(lambda n: f"{1_710_000_000 + n / 50:.2f}", "Timestamp"),),
    "epoch nanoseconds": (with_times(lambda n: str(1_710_000_000 * 10**9 + 20_000_000 * n)),),
    "unit in the name": (with_times(lambda n: str(20_000 * n), "Time (µs)"),),
    "ISO": (dated("%Y-%m-%dT%H:%M:%S.%fZ"),),
    "ISO with an offset": (dated("%Y-%m-%d %H:%M:%S.%f+02:00"),),
    "German dates": (dated("%d.%m.%Y %H:%M:%S,%f"),),
    "American dates": (dated("%m/%d/%y %I:%M:%S.%f %p"),),
    "month names": (dated("%d %b %Y %H:%M:%S.%f"),),
    "time of day": (with_times(lambda n: f"9:00:{n / 50:06.3f}"),),
    "date and time apart": (dated("%Y/%m/%d;%H:%M:%S.%f").replace("time", "date;time"),),
}


@pytest.mark.parametrize("variant", SAME.values(), ids=SAME)
def test_gives_the_same_windows_as_the_clean_file(variant):
    assert content_of(read(*variant)) == content_of(read(CLEAN))


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (
            CLEAN.replace("time", "Zeit").replace("label", "Tätigkeit"),
            {"time-column": "zeit", "label-column": "TÄTIGKEIT"},
        ),
        (as_text([row[1:] for row in clean_rows()]), {"sample-rate": 50}),
        (
            dated("01/02/2024 00:00:%S.%f")
            .replace(":58.", ":08.")
            .replace(":59.", ":09.")
            .replace(":00.", ":10.")
            .replace(":01.", ":11."),
            {"date-order": "day-first"},
        ),
    ],
    ids=["UTF-16", "other names", "no time column", "ambiguous dates"],
)
def test_a_setting_resolves_what_is_ambiguous(content, settings):
    with pytest.raises(FedsenseError, match=next(iter(settings)).replace("time-column", "label-column")):
        read(content)
    assert content_of(read(content, **settings)) == content_of(read(CLEAN))


def test_the_clean_file_by_hand():
    found = read(CLEAN)
    assert found.windows.first_rows.tolist() == [
        *range(0, 105, 8),
        *range(120, 185, 8),
    ]  # none crosses row 120
    assert found.windows[:][1, 1].tolist() == [np.float32(row[2]) for row in clean_rows()[9:25]]
    assert found.signal.index.classes == ("gehen", "坐") and found.signal.index.rate == 50
    assert found.place(14)[1:] == (2.4, 2.72)
    assert read(*SAME["ISO with an offset"]).place(14)[1] == "2024-03-15T00:00:00.400+02:00"
    assert read(*SAME["milliseconds"]).place(14)[1:] == (7400, 7720)


def changed(cells):
    rows = clean_rows()
    for (row, column), value in cells.items():
        rows[row][column] = value
    return as_text(rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BODY.replace("gehen", "1"), "column 4 could be a label, a status or a channel"),
        (CLEAN.replace("acc_y", "ACC_X"), "two columns named 'ACC_X'"),
        (with_times(str), "steps of 1 do not show the unit"),
        (dated("%Y-%m-%d 09:00"), "the times repeat"),
        (with_times(lambda n: f"day {n}"), "row 2, column 'time': 'day 0' is not a time"),
        (HEADER, "no rows of numbers"),
        ("", "no rows of numbers"),
        (as_text([["t", "x"], *([str(n * 20), '"1,250"'] for n in range(50))]), "decimals or thousands"),
        (as_text([[f"c{n}" for n in range(257)], ["1"] * 257]), "257 sensor columns"),
        (
            as_text([["t", "x", "label"], *([str(n * 20), "1", f"l{n}"] for n in range(300))]),
            "row 258, column 'label'",
        ),
        ("1" * (limits.MAX_LINE_LENGTH + 1), "a line of over"),
        (CLEAN + "1" * 2 * limits.MAX_LINE_LENGTH + "\n" + BODY, "a line of over"),
        ("\n" * 3000 + CLEAN, "in its first 2,000 lines. If the table begins later, set skip-rows"),
    ],
    ids=lambda value: value[-30:].replace("\n", " "),
)
def test_a_problem_is_named_with_its_place(content, message):
    with pytest.raises(FedsenseError) as caught:
        read(content)
    assert message in str(caught.value)


def test_a_missing_channel_and_a_short_file():
    read(CLEAN)
    Path("data/dev/b.csv").write_text(as_text(clean_rows()[:11]))
    settings = parse_settings({"dataset": "recordings", "data-dir": "data", "window": 16})
    data = simulated_devices(settings, for_features=False)["dev"]().first
    assert data.notes == (
        "dev/b.csv gives no window: it is shorter than a window, with 10 of 16 rows at 50 Hz.",
    )
    Path("data/dev/b.csv").write_text(as_text([row[:2] for row in clean_rows()]))
    with pytest.raises(FedsenseError, match=r"dev/b\.csv: its channels differ.*lacks acc_y.*channels=acc_x"):
        simulated_devices(settings, for_features=False)["dev"]()


def test_the_size_limit_holds_after_unzipping(monkeypatch):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 4000)
    for variant in ((CLEAN,), SAME["gzip"]):
        with pytest.raises(FedsenseError, match="over the limit"):
            read(*variant, **{"cache-dir": "empty"})


def test_short_holes_are_filled_and_long_ones_are_gaps():
    short = read(changed({(10, 1): "1", (11, 1): "", (12, 1): "NaN", (13, 1): "4"}))
    assert (
        short.windows[:][0, 0, 9:13].tolist() == [1, 2, 3, 4]
        and short.signal.index.findings.recordings[0].gaps == 0
    )
    long = read(changed({(row, 2): "" for row in range(41, 81)}))
    assert long.signal.index.findings.recordings[0].gaps == 1
    assert [long.place(n)[1] for n in range(6)] == [0, 0.16, 0.32, 0.48, 1.6, 1.76]


def test_labels_for_only_some_rows_and_numbers_as_labels():
    found = read(
        changed(
            {(row, 3): "" for row in range(1, 101)}
            | {(row, 3): ("2.0", "2")[row % 2] for row in range(101, 121)}
        )
    )
    assert found.signal.index.classes == ("2", "坐") and found.labels.tolist() == [-1] * 11 + [0] + [1] * 9


def wave(times, pace):
    return as_text([["time", "x"], *([f"{t:.6f}", f"{np.sin(2 * np.pi * pace * t):.6f}"] for t in times)])


def test_jitter_is_resampled_away():
    times = np.arange(500) / 50 + np.append(0, np.random.default_rng(0).uniform(-0.004, 0.004, 499))
    found = read(wave(times, 1), stride=16)
    assert found.signal.index.rate == 50
    np.testing.assert_allclose(found.windows[:].ravel(), np.sin(2 * np.pi * np.arange(496) / 50), atol=0.005)


def test_a_faster_source_is_filtered_so_that_vibration_does_not_alias():
    slow, fast = (
        read(wave(np.arange(2000) / 200, pace), **{"sample-rate": 50}).windows[:][5:] for pace in (2, 52)
    )
    assert abs(slow).max() > 0.98 and abs(fast).max() < 0.03


@pytest.mark.parametrize("evaluate_on", ["test", "validation"])
def test_no_row_is_on_both_sides_of_the_split(evaluate_on):
    found = read(CLEAN, stride=2, **{"evaluate-on": evaluate_on})
    train, held = (
        {row for start in found.windows.first_rows[side] for row in range(start, start + 16)}
        for side in found.sides()
    )
    assert train and held and not train & held
    assert set(found.labels[found.sides()[1]]) == {0, 1}
    assert (199 in held) == (evaluate_on == "test") and 199 not in train


def test_a_pattern_takes_device_and_label_from_the_path():
    for name in ("stairs_up_3/sub_10.csv", "sit_1/SUB_2.CSV", "sit_1/other.csv", "sit_1/._sub_3.csv"):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text(
            as_text([row[1:3] for row in clean_rows()]).replace("1", str(len(name) % 5 + 1))
        )
    pattern = "{label}_{trial}/sub_{device}.csv"
    listed = find_recordings(Path("data"), parse_settings({"file-pattern": pattern}))
    files, passed_over = listed.files, listed.passed_over
    assert [(file.device, file.label) for file in files] == [("2", "sit"), ("10", "stairs_up")]
    assert passed_over == ["sit_1/other.csv"]
    assert [
        file.name
        for file in find_recordings(Path("data"), parse_settings({"file-pattern": pattern}), "10").files
    ] == ["stairs_up_3/sub_10.csv"]

    settings = {
        "dataset": "recordings",
        "data-dir": "data",
        "file-pattern": pattern,
        "sample-rate": 50,
        "holdout-devices": 10,
    }
    devices = [
        load().first for load in simulated_devices(parse_settings(settings), for_features=False).values()
    ]
    assert [(len(data.train), len(data.test)) for data in devices] == [(2, 0), (0, 2)]
    with pytest.raises(FedsenseError, match="holdout-devices names 11"):
        simulated_devices(parse_settings(settings | {"holdout-devices": "10, 11"}), for_features=False)
