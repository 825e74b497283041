"""From a folder of recordings to named activities, through the commands."""

import io
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedsense
from fedsense.fleet.synthetic import ACTIVITIES
from fedsense.spreadsheet import as_text, from_text
from tests.helpers import FEDSENSE, cli, command, edit, rows_of, snapshot, train, write_recordings


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Four devices.

    The last is held out, and has a file for each activity, as its windows then start alike.
    """
    folder = write_recordings(tmp_path_factory.mktemp("labelled"), ("ann", "bob", "cy", "dee"))
    for hour, (activity, rows) in enumerate(pd.read_csv(folder / "dee/day-1.csv").groupby("label"), 1):
        rows.assign(time=rows["time"] + 3600 * hour).to_csv(folder / f"dee/{activity}.csv", index=False)
    (folder / "dee/day-1.csv").unlink()
    return folder


@pytest.fixture(scope="module")
def runs(labelled, tmp_path_factory):
    shared = {"dataset": "recordings", "data-dir": labelled, "holdout-devices": "dee"}
    return {
        s: train(shared, strategy=s, output_dir=tmp_path_factory.mktemp(s)) for s in ("fedrepa", "feduhd")
    }


def test_check_describes_each_device(recordings):
    output = command("check", recordings)
    assert re.search(r"ann +1 +0\.03 +50 +0 +3 +90 +18 +running 30, standing 30, walking 30", output)
    assert "Channels: acc_x, acc_y, acc_z" in output and output.endswith("Ready to train.\n")


def test_check_lists_every_problem_at_once(labelled):
    folder = Path(shutil.copytree(labelled, "data"))
    edit(
        folder / "ann/day-1.csv", lambda f: f.assign(**{c: 9.81 * f[c] for c in ("acc_x", "acc_y", "acc_z")})
    )
    edit(folder / "bob/day-1.csv", lambda f: f.drop(columns="acc_y"))
    edit(
        folder / "dee/sitting.csv",
        lambda f: f.assign(acc_z=f["acc_z"].astype(object).where(f.index != 700, "oops")),
    )
    edit(
        folder / "cy/day-1.csv",
        lambda f: f.assign(acc_z=f["acc_z"].astype(object).where(f.index < 700, "?!")),
    )
    edit(folder / "dee/walking.csv", lambda f: f[:50])
    output = command("check", folder, code=1)
    assert "ann/day-1.csv: acc_x, acc_y, acc_z converted from m/s2 to g" in output
    assert "Problem: bob/day-1.csv: its channels differ from the others': it lacks acc_y" in output
    assert "Warning: dee/sitting.csv, row 702, column 'acc_z': 'oops' is not a number." in output
    assert "Problem: cy/day-1.csv, row 702, column 'acc_z': '?!' is not a number." in output
    assert "Warning: dee/walking.csv gives no window: it is shorter than a window" in output


def test_a_run_converts_mixed_units(recordings):
    folder, events = Path(shutil.copytree(recordings, "data")), []
    edit(
        folder / "ann/day-1.csv", lambda f: f.assign(**{c: 9.81 * f[c] for c in ("acc_x", "acc_y", "acc_z")})
    )
    train(strategy="feduhd", dataset="recordings", data_dir=folder, events=events)
    assert "Device ann is converted from m/s2 to g." in events[0]["text"]


def test_file_and_stream_agree_with_the_training_time_evaluation(labelled, runs):
    for strategy, summary in runs.items():
        model, answers = fedsense.load_model(summary["output_dir"]), Counter()
        for path in (labelled / "dee").iterdir():
            from_file = list(model.predict_recording(path))
            from_stream = list(model.predict_recording(io.BytesIO(path.read_bytes())))
            assert [p[:3] for p in from_file] == [p[:3] for p in from_stream]
            answers.update(prediction.label == path.stem for prediction in from_file)
        assert answers.total() == summary["evaluated"] == 90
        assert (
            answers[True] / 90
            == summary["named_accuracy" if strategy == "feduhd" else "final_accuracy"]
            > 0.6
        )


def test_a_live_stream_is_answered_before_it_ends(labelled, runs):
    path, model = labelled / "dee/walking.csv", runs["feduhd"]["output_dir"]
    lines = path.read_text().splitlines(keepends=True)
    with subprocess.Popen(
        [*FEDSENSE, "predict", model], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        process.stdin.write("".join(lines[:129]))
        process.stdin.flush()
        first = process.stdout.readline() + process.stdout.readline()
        process.stdin.write("".join(lines[129:]))
        process.stdin.close()
        assert first + process.stdout.read() == command("predict", model, path)
    assert first.startswith("start,end,label,confidence\n10880.0,10882.56,")


@pytest.mark.slow
def test_the_exported_model_agrees_and_needs_no_torch(labelled, runs):
    model, path = runs["fedrepa"]["output_dir"], labelled / "ann/day-1.csv"
    assert '"sample_rate": 50.0' in command("export", model, "-o", "m.onnx")
    done = cli("predict", "m.onnx", path, without="torch")
    exported, own = (
        pd.read_csv(io.StringIO(text)) for text in (done.stdout, command("predict", model, path))
    )
    pd.testing.assert_frame_equal(exported, own, atol=5e-3)
    assert str(Path(fedsense.__file__).parent.parent).encode() not in Path("m.onnx").read_bytes()


@pytest.mark.parametrize(
    "change", [lambda x: 30 * x, lambda x: x[:, ::-1] * [[-1], [1], [-1]]], ids=["violent", "upside down"]
)
def test_an_activity_far_from_every_cluster_is_unknown(labelled, runs, change):
    window = (
        pd.read_csv(labelled / "dee/walking.csv")[["acc_x", "acc_y", "acc_z"]]
        .to_numpy()[None, :128]
        .transpose(0, 2, 1)
    )
    assert fedsense.load_model(runs["feduhd"]["output_dir"]).predict(change(window)).tolist() == ["unknown"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f[:100], "gives no window: it is shorter than a window"),
        (lambda f: f.drop(columns="acc_z"), "has no channel 'acc_z'"),
    ],
)
def test_predict_names_what_is_wrong_with_a_file(labelled, runs, change, message):
    edit(shutil.copy(labelled / "dee/walking.csv", "a.csv"), change)
    with pytest.raises(fedsense.FedsenseError, match=rf"a\.csv {message}"):
        command("predict", runs["feduhd"]["output_dir"], "a.csv")


@pytest.fixture
def suggested(recordings):
    """A model trained without labels, and its suggestions, filled in from the truth."""
    train(
        strategy="feduhd",
        dataset="recordings",
        data_dir=recordings,
        label_column="none",
        num_clusters=8,
        num_rounds=8,
        output_dir="run",
    )
    command("suggest", "run", recordings, "-o", "todo.csv", "--per-cluster", 2)
    todo = pd.read_csv("todo.csv")
    truth = [
        pd.read_csv(recordings / row.file)["label"][round(25 * (row.start + row.end))]
        for row in todo.itertuples()
    ]
    return todo.assign(label=truth)


def test_suggest_then_name_gives_a_model_that_names_activities(recordings, suggested):
    assert suggested.groupby("cluster").size().max() == 2 and suggested["weight"].sum() == pytest.approx(
        3 * 92, rel=0.05
    )
    assert rows_of(command("predict", "run", recordings / "ann/day-1.csv"))[0]["label"].startswith("cluster-")
    # As a German spreadsheet saves it.
    table = suggested.rename(columns=str.title).to_csv(
        index=False, sep=";", decimal=",", lineterminator="\r\n"
    )
    Path("done.csv").write_text(f"Meine Labels;;\r\n\r\n{table};;;;\r\n", encoding="utf-8-sig", newline="")
    command("name", "run", "done.csv")
    ranges = rows_of(
        command("predict", "run/model-named.safetensors", recordings / "ann/day-1.csv", "--merge")
    )
    assert [r["label"] for r in ranges if float(r["end"]) - float(r["start"]) > 20] == list(ACTIVITIES)[1:]


def test_with_the_recordings_the_names_teach_a_classifier(recordings, suggested):
    suggested.to_csv("done.csv", index=False, sep=";")
    command("name", "run", "done.csv", recordings, "-o", "own.safetensors")
    model, path = fedsense.load_model("own.safetensors"), recordings / "ann/day-1.csv"
    found = [each.label for each in model.predict_recording(path, merge=True) if each.end - each.start > 20]
    assert (
        found == list(ACTIVITIES)[1:]
        and model.contributors == ("ann", "bob", "cy")
        and model.sample_rate == 50
    )
    assert set(fedsense.load_model("run").labels) & set(model.labels)
    for change, message in (
        (lambda f: f.assign(window=f["window"][::-1].to_numpy()), "are not as `fedsense suggest` read them"),
        (lambda f: f.drop(columns="window"), "row 2: its 'window' is missing"),
        (lambda f: f.assign(label="walking"), "at least two activities"),
    ):
        change(suggested).to_csv("done.csv", index=False)
        with pytest.raises(fedsense.FedsenseError, match=message):
            command("name", "run", "done.csv", recordings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(label=""), "has no labels yet"),
        (lambda f: f.assign(model="m0000000"), "row 2: it was suggested for another model"),
        (lambda f: f.assign(cluster=8), "row 2: '8' is not a cluster from 0 to 7"),
        (lambda f: f.drop(columns="cluster"), "no header with the columns"),
    ],
)
def test_a_bad_filled_file_is_refused_and_nothing_is_lost(recordings, suggested, change, message):
    change(suggested).to_csv("todo.csv", index=False)
    before = snapshot(".")
    with pytest.raises(fedsense.FedsenseError, match=message):
        command("name", "run", "todo.csv")
    with pytest.raises(fedsense.FedsenseError, match=r"todo\.csv exists"):
        command("suggest", "run", recordings, "-o", "todo.csv")
    assert snapshot(".") == before


@pytest.mark.parametrize("strategy", ["fedrepa", "feduhd"])
def test_hostile_names_stay_text(recordings, strategy):
    folder = Path(shutil.copytree(recordings, "data"))
    for path in folder.rglob("*.csv"):
        edit(
            path,
            lambda f: f.replace(
                {"walking": "<script>alert(1)</script>", "running": "=1+1", "sitting": "[bold]$\\x$"}
            ),
        )
    (folder / "ann").rename(folder / "@<b>ann")
    result = fedsense.run(strategy=strategy, dataset="recordings", data_dir=folder, num_rounds=4)
    report = (result.output_dir / "report.html").read_text()
    assert "<script" not in report and "<b>" not in report and "&lt;script&gt;alert(1)" in report
    assert not re.search(r'(src|href)="(?!data:)', report) and "[bold]$\\x$" in command("check", folder)
    labels = {
        row["label"] for row in rows_of(command("predict", result.model_path, folder / "bob/day-1.csv"))
    }
    assert "'=1+1" in labels and "=1+1" not in labels
    if strategy == "feduhd":
        assert "'@<b>ann" in {row["device"] for row in rows_of(command("suggest", result.model_path, folder))}


@given(st.text("'=+-@ a\t"))
def test_guarded_text_is_no_formula_and_reads_back(text):
    assert not as_text(text).lstrip(" ").startswith(tuple("=+-@\t")) and from_text(as_text(text)) == text


def test_a_stopped_run_has_a_report_that_says_who_was_missing(windows):
    with pytest.raises(fedsense.FedsenseError):
        fedsense.run(windows, strategy="fedavg", learning_rate=1e12, clip_norm=0, output_dir="run")
    assert "failed after 0 rounds: Round 1 has" in Path("run/report.html").read_text()
    Path("run/report.html").unlink()
    assert Path(command("report", "run").strip()).exists()
