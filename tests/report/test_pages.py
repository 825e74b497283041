import base64
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import fedsense
from common.store.run_folder import RunFolder
from fedsense.report.html import percent_limits
from fedsense.report.run_page import write_report
from fedsense.study.plan import arms, read_study
from tests.helpers import ROOT, command, lead_of, snapshot


def plots_of(page):
    return [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)"', page)]


def test_a_report_says_what_who_how_good_and_what_next(recordings):
    result = fedsense.run(
        dataset="recordings", data_dir=recordings, preset="paper", num_rounds=6, output_dir="run"
    )
    assert lead_of("run") == (
        "FedREPA learnt to tell 4 classes apart on 3 devices. Scored on the same wearers' later recordings, "
        "the "
        f"saved model is right {result.summary['final_accuracy']:.1%} of the time. "
        + lead_of("run").rpartition("time. ")[2]
    )
    page = Path("run/report.html").read_text()
    assert f"{result.accuracy:.1%} (mean of the last 5" in page and "none across a transition" in page
    assert "<dt>Worst device</dt><dd>The lowest" in page and "Worst label mix" not in page
    accuracy, training, traffic = plots_of(page)
    assert ">accuracy<" in accuracy and ">loss<" in training and ">to devices<" in traffic


def test_a_report_of_one_round_has_no_plots(windows):
    fedsense.run(
        strategy="pooled",
        dataset="arrays",
        data_dir=windows["data-dir"],
        evaluate_on="validation",
        output_dir="run",
    )
    assert "Scored on validation data" in lead_of("run") and "<img" not in Path("run/report.html").read_text()


def test_without_labels_the_next_step_is_naming_and_then_the_report_has_the_names(recordings):
    settings = {"strategy": "feduhd", "dataset": "recordings", "data-dir": recordings, "label-column": "none"}
    fedsense.run(settings, num_clusters=4, num_rounds=3, output_dir="run")
    assert "fedsense suggest" in lead_of("run") and "fedsense name" in lead_of("run")
    command("suggest", "run", recordings, "-o", "todo.csv")
    pd.read_csv("todo.csv").assign(label="<i>rowing").to_csv("todo.csv", index=False)
    command("name", "run", "todo.csv")
    for _ in range(2):
        assert "&lt;i&gt;rowing" in Path("run/report.html").read_text() and "model-named" in lead_of("run")
        command("report", "run")
    fedsense.run(output_dir="run", resume=True, num_rounds=4)
    assert "rowing" not in Path("run/report.html").read_text()


def test_of_200_devices_those_that_need_attention_come_first(recordings):
    result = fedsense.run(strategy="pooled", dataset="recordings", data_dir=recordings, output_dir="run")
    names = [f"unit-{number}" for number in range(200)]
    folder = RunFolder(Path("run"))
    folder.write_summary(
        result.summary
        | {
            "devices": dict.fromkeys(names, result.summary["devices"]["ann"]),
            "device_accuracy": dict.fromkeys(names, 1.0) | {"unit-170": 0.2},
            "device_evaluated": dict.fromkeys(names, 18),
            "suspect_devices": {"unit-190": "its sensor seems stuck"},
        }
    )
    write_report(folder)
    shown = re.findall(r"<span>(unit-\d+)", folder.report.read_text().partition("<details>")[0])
    assert shown[:5] == ["unit-190", "unit-170", "unit-190", "unit-170", "unit-0"] and len(shown) == 14


@pytest.mark.parametrize("name", ["fedrepa", "feduhd"])
def test_a_run_of_format_1_still_gets_a_report(name):
    shutil.copytree(ROOT / "tests/fixtures/format-1" / name, "run")
    command("report", "run")
    assert re.search(r"Scored on held-out samples, .* right \d", lead_of("run"))


def test_an_axis_does_not_zoom_into_noise():
    assert percent_limits((94.1, 94.3), 20) == (81, 101) and percent_limits((49, 51), 20) == (40, 60)


def test_a_study_page_says_what_was_run_and_one_seed_claims_no_interval(windows):
    Path("s.yaml").write_text(
        "settings: {strategy: feduhd, num-rounds: 2, alpha: 2}\ngrid: {num-clusters: [7, 12]}\nseeds: 1"
    )
    command("bench", "s.yaml", "dataset=arrays", f"data-dir={windows['data-dir']}", "--jobs", 1)
    page = Path("results/s.html").read_text()
    for text in (
        "arrays (windows.npz)",
        "balanced-dirichlet, alpha 2",
        "<td>best",
        "num-clusters=7",
        "One seed",
    ):
        assert text in page
    assert "Majority vote %" in page and "interval" not in page + "".join(plots_of(page))

    whole = {path: content for path, content in snapshot("results").items() if path.parent.name == "results"}
    said = command(
        "bench", "s.yaml", "dataset=arrays", f"data-dir={windows['data-dir']}", "num-clusters=7", "--jobs", 1
    )
    assert "s-num-clusters=7.html" in said and whole.items() < snapshot("results").items()


def test_a_narrowed_study_keeps_its_split_and_folds_follow_the_seed():
    Path("s.yaml").write_text("grid: {strategy: [fedavg, feduhd]}\nfolds: true")
    whole, (part,) = (arms(read_study(Path("s.yaml"), own)) for own in ({}, {"strategy": "feduhd"}))
    assert (
        part.cell(0, {}).name == whole[1].cell(0, {}).name
        and part.cell(0, {}).settings.partition == "dirichlet"
    )
    assert [part.cell(seed, {}).settings.holdout_fold for seed in range(4)] == [1, 2, 3, 1]


@pytest.mark.parametrize("text", ["", "# to do\n", "title: Later\n"])
def test_an_empty_study_is_refused(text):
    Path("s.yaml").write_text(text)
    with pytest.raises(fedsense.FedsenseError, match="is empty"):
        command("bench", "s.yaml")
