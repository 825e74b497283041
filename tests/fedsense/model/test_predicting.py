"""What `predict` takes, and what it warns of."""

import csv
import io
import shutil
import subprocess
import warnings
from pathlib import Path

import pandas as pd
import pytest

import fedsense
from fedsense.recordings.table.delimited import TextTable
from tests.fedsense.recordings.files import Trickle, read
from tests.helpers import FEDSENSE, ROOT, cli, train

AXES = ["acc_x", "acc_y", "acc_z"]
SHARED = ROOT.parent / "shared/data"


@pytest.fixture(scope="module")
def models(recordings, tmp_path_factory):
    settings = {"dataset": "recordings", "data-dir": recordings}
    return {
        s: train(settings, strategy=s, output_dir=tmp_path_factory.mktemp(s))["output_dir"]
        for s in ("feduhd", "fedrepa")
    }


def answers(model, source, **settings):
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = list(fedsense.load_model(model).predict_recording(source, **settings))
    return [each[:3] for each in found], " ".join(
        str(each.message) for each in caught if each.category is UserWarning
    )


def test_every_kind_of_source_gives_the_same_answers(models, recordings):
    path = recordings / "ann/day-1.csv"
    frame = pd.read_csv(path)
    sources = [
        path.parent,
        frame,
        frame.set_index("time"),
        fedsense.read(path),
        io.StringIO(path.read_text()),
        Trickle(path.read_bytes(), 999),
    ]
    expected = answers(models["feduhd"], path)
    assert len(expected[0]) == 92 and expected[1] == ""
    assert [answers(models["feduhd"], source) == expected for source in sources] == [True] * 6
    dated = frame.set_index(pd.to_datetime(frame.pop("time"), unit="s").dt.round("ms").rename(None))
    assert answers(models["feduhd"], dated)[0][1] == (
        "1970-01-01T00:00:01.280",
        "1970-01-01T00:00:03.840",
        expected[0][1][2],
    )


def test_several_recordings_are_named(models, recordings):
    rows = list(csv.DictReader(io.StringIO(cli("predict", models["feduhd"], recordings, "--merge").stdout)))
    names = [f"{device}/day-1.csv" for device in ("ann", "bob", "cy")]
    assert list(dict.fromkeys(row["recording"] for row in rows)) == names
    found = fedsense.load_model(models["feduhd"]).predict_recording(fedsense.read(recordings))
    assert list(dict.fromkeys(each.recording for each in found)) == names


@pytest.mark.parametrize("options", [(), ("--merge",)])
@pytest.mark.slow
def test_corrected_answers_are_labels(models, recordings, options):
    Path("data/pi").mkdir(parents=True)
    truth = pd.read_csv(recordings / "ann/day-1.csv")
    truth.drop(columns="label").to_csv("data/pi/day.csv", index=False)
    output = cli("predict", models["fedrepa"], "data/pi/day.csv", *options).stdout
    Path("data/pi/day.labels.csv").write_text(
        output.replace("running", "'=jogging").replace("standing", "unknown")
    )
    expected = truth["label"].replace({"running": "=jogging", "standing": ""})
    assert (read()[0]["label"].fillna("") == expected).mean() > 0.95


def test_a_model_of_two_sensors_reads_their_files_and_their_interleaved_stream(recordings):
    for device in ("ann", "bob"):
        frame = pd.read_csv(recordings / device / "day-1.csv").set_axis(
            ["time", "x", "y", "z", "label"], axis=1
        )
        gyro = frame[::2].assign(time=frame["time"] + 0.004, x=frame["y"] - frame["z"])
        Path("data", device).mkdir(parents=True)
        frame.to_csv(f"data/{device}/wrist.csv", index=False)
        gyro.to_csv(f"data/{device}/ankle.csv", index=False)
    run = train(
        strategy="feduhd",
        dataset="recordings",
        data_dir="data",
        file_pattern="{device}/{sensor}.csv",
        sensor_column=None,
    )
    expected, told = answers(run["output_dir"], "data/bob")
    long = pd.concat([frame.assign(sensor="wrist"), gyro.assign(sensor="ankle")]).sort_values("time")
    content = long.round(4).to_csv(index=False).encode()
    assert len(expected) == 92 and told == ""
    for source in (long, Trickle(content, 1500), Trickle(content, len(content))):
        assert answers(run["output_dir"], source) == (expected, "")
    with pytest.raises(fedsense.FedsenseError, match="give their folder"):
        answers(run["output_dir"], "data/bob/wrist.csv")


def test_a_live_stream_warns_of_damage_and_goes_on(models, recordings):
    path = recordings / "ann/day-1.csv"
    rows = path.read_bytes().split(b"\n")
    rows[601] = b"12.00,0.1x3,0.2,1.0,standing"
    rows[1000:2500] = [b'\xff\xfe"garbage'] * 1500
    rows[3000] = b"9" * 3_000_000
    done = subprocess.run(
        [*FEDSENSE, "predict", models["feduhd"], "-"], input=b"\n".join(rows), capture_output=True
    )
    assert done.returncode == 0 and b"Warning: The stream, row 602, column 'acc_x'" in done.stderr
    starts = pd.read_csv(io.BytesIO(done.stdout))["start"]
    assert not starts.between(17.5, 49.9).any() and starts.max() > 115 and b"row 3001" in done.stderr


def test_a_stream_of_single_lines_is_parsed_once_a_window(models, recordings, monkeypatch):
    rows, parses = iter((recordings / "ann/day-1.csv").read_bytes().splitlines(keepends=True)), []
    stream, parse = Trickle(b"", 1), TextTable._parse
    stream.read1 = lambda _: next(rows, b"")
    monkeypatch.setattr(TextTable, "_parse", lambda *arguments: parses.append(1) or parse(*arguments))
    found = fedsense.load_model(models["feduhd"]).predict_recording(stream)
    assert next(found).end == 2.56 and next(rows).startswith(b"2.56,")  # answered on its last row
    assert len(list(found)) == 91 and len(parses) < 120


@pytest.mark.parametrize("strategy", ["feduhd", "fedrepa"])
@pytest.mark.parametrize(("factor", "is_known"), [(9.81, True), (1000, True), (16384, False)])
def test_another_unit_is_converted_or_warned_of_once(models, recordings, strategy, factor, is_known):
    frame = pd.read_csv(recordings / "bob/day-1.csv")
    assert answers(models[strategy], frame)[1] == ""
    expected = [each.label for each in fedsense.load_model(models[strategy]).predict_recording(frame)]
    frame[AXES] *= factor
    told = answers(models[strategy], frame)[1]
    assert told.count("times as large as in the training data") == (not is_known)
    assert (
        not is_known
        or [each.label for each in fedsense.load_model(models[strategy]).predict_recording(frame)] == expected
    )


@pytest.mark.slow
@pytest.mark.skipif(not SHARED.is_dir(), reason="the public recordings are not here")
@pytest.mark.parametrize(
    ("archive", "settings", "shape", "floor"),
    [
        (
            "wisdm_watch",
            {
                "file_pattern": "{sensor}/data_{device}_*_watch.txt",
                "columns": "user,activity,timestamp,x,y,z",
            },
            (15, 18, 6, 20),
            0.92,
        ),
        (
            "motionsense",
            {"file_pattern": "{label}_{trial}/sub_{device}.csv", "sample_rate": 50},
            (12, 6, 12, 50),
            0.97,
        ),
    ],
)
def test_public_recordings_train_and_predict_as_they_lie(archive, settings, shape, floor):
    shutil.unpack_archive(SHARED / f"{archive}_subset.tar.xz", filter="data")
    folder = next(Path().iterdir())
    result = fedsense.run(dataset="recordings", data_dir=folder, num_rounds=3, **settings)
    model = fedsense.load_model(result.model_path)
    assert (
        len(result.summary["devices"]),
        len(model.labels),
        len(model.channels),
        model.sample_rate,
    ) == shape
    found, told = answers(result.model_path, folder)
    labels = [label for *_, label in found]
    assert result.summary["final_accuracy"] > floor and set(labels) - {"unknown"} == set(model.labels)
    assert labels.count("unknown") < 0.01 * len(labels)
    assert "unit" not in told
