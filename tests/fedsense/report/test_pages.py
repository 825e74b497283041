import base64
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import fedsense
from fedsense.methods.heads.ridge_head import HeadSums
from fedsense.report.plots import percent_limits
from fedsense.report.run_page import write_report
from fedsense.report.wording import headline_figures, opening
from fedsense.research.study.plan import arms, read_study
from fedsense.store.run_folder import RunFolder
from tests.helpers import ROOT, command, edit, lead_of, snapshot, write_recordings


def plots_of(page):
    return [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)"', page)]


@pytest.mark.slow
def test_a_report_says_what_who_how_good_and_what_next(recordings):
    result = fedsense.run(
        dataset="recordings", data_dir=recordings, preset="paper", num_rounds=6, output_dir="run"
    )
    assert lead_of("run") == (
        "FedREPA learnt to tell 4 classes apart on 3 devices. Scored on the same wearers' later "
        f"recordings, the saved model is right {result.summary['final_accuracy']:.1%} of the time, "
        "and new wearers will score lower. " + lead_of("run").rpartition("lower. ")[2]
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
    fedsense.run(settings, num_clusters=4, num_rounds=1, output_dir="run")
    assert "fedsense review" in lead_of("run")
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


@pytest.mark.slow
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


def text_of(page):
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", " ", Path(page).read_text(), flags=re.DOTALL))


def tables_of(page):
    """Return each section's first table, by its heading, as rows by their first cell."""
    found = {}
    for title, body in re.findall(r"<h2>(.*?)</h2>(.*?)(?=<h2>|$)", Path(page).read_text(), re.DOTALL):
        lines = re.findall(r"<tr>(.*?)</tr>", body.partition("</table>")[0])
        rows = [[re.sub("<[^>]+>", "", c) for c in re.findall(r"<t[hd].*?</t[hd]>", line)] for line in lines]
        found[title] = {row[0]: dict(zip(rows[0], row, strict=True)) for row in rows[1:]}
    return found


def test_the_page_of_a_failed_run_opens_with_the_step_and_the_cause(recordings, monkeypatch):
    monkeypatch.setattr(HeadSums, "local", lambda *_: 1 / 0)
    with pytest.raises(fedsense.FedsenseError):
        fedsense.run(strategy="pooled", data_dir=recordings, output_dir="run")
    assert lead_of("run").startswith(
        "The method pooled stopped after 0 rounds, and there is no new model. Solving the head after round "
        "1 has 0"
    )
    assert "ZeroDivisionError" in lead_of("run") and "not final" in text_of("run/report.html")


@pytest.mark.slow
def test_the_page_of_a_run_with_noise_for_devices(windows):
    own = {"strategy": "pooled", "data-dir": windows["data-dir"], "num-clients": 12, "num-rounds": 3}
    fedsense.run(own, secure_sum=True, dp_epsilon=50, dp_unit="device", output_dir="run")
    page = text_of("run/report.html")
    assert re.search(r"epsilon 4\d[.\d]* at delta 1e-05 for each device", page)
    assert re.search(
        r"all of one device's data:\s+any result is at most", page
    ) and "Devices" not in tables_of("run/report.html")


def test_the_worst_activity_is_put_in_words_and_a_device_with_three_samples_is_not_the_worst(recordings):
    summary = fedsense.run(strategy="pooled", preset="paper", data_dir=recordings).summary | {
        "classes": ["a", "b", "c"],
        "confusion": [[50, 0, 0], [5, 30, 15], [2, 0, 0]],
        "recall": [1, 0.6, 0],
        "device_accuracy": {"ann": 0.0, "bob": 0.7, "cy": 0.9},
        "device_evaluated": {"ann": 3, "bob": 50, "cy": 49},
    }
    assert "It does worst on b, which it finds 60% of the time and otherwise mostly takes for c." in opening(
        summary
    )
    assert headline_figures(summary)["Worst device"].startswith("bob: 70.0% (50 samples), leaving out 1")
    assert "Worst device" not in headline_figures(
        summary | {"device_evaluated": dict.fromkeys(summary["devices"], 3)}
    )


@pytest.mark.slow
def test_a_study_of_several_conditions_agrees_with_its_csv_also_when_stored_by_format_2():
    Path("s.yaml").write_text(
        "settings: {num-rounds: 2, num-clients: 3, window: 512}\nseeds: 2\n"
        "grid: {strategy: [feduhd, pooled], alpha: [0.3, 3]}"
    )
    for is_stored in (False, True):
        command("bench", "s.yaml")
        runs, tables = pd.read_csv("results/s.csv"), tables_of("results/s.html")
        for (row, condition), own in runs.groupby(["row", "condition"]):
            shown = tables[condition][row]
            assert shown["Accuracy %"].startswith(f"{100 * own['accuracy'].mean():.1f} ±")
            if row == "feduhd":
                assert shown["Majority vote %"] == f"{100 * own['majority_vote'].mean():.1f}"
                assert (
                    own["accuracy"].equals(own["named_accuracy"])
                    and (own["accuracy"] < own["majority_vote"]).all()
                )
                voted = tables[f"Recall by majority vote %, {condition}"][row]["PEN"]
                assert voted == f"{100 * own['majority vote recall PEN'].mean():.1f}"
            if row == "feduhd" and is_stored:
                assert row not in tables[f"Recall %, {condition}"] and own["recall PEN"].isna().all()
            else:
                assert tables[f"Recall %, {condition}"][row]["PEN"] == f"{100 * own['recall PEN'].mean():.1f}"
        for path in Path("results/cells").glob("*.json"):
            later = (
                "named_recall",
                "wearers_are_new",
                "init_model_knew",
                "is_continued",
                "contributors",
                "idle_keys",
            )
            path.write_text(
                json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k not in later})
            )
    page = text_of("results/s.html")
    assert (
        "This study ran feduhd, pooled under 2 conditions, with 2 seeds each. With alpha=0.3, pooled is"
        in page
    )
    assert "Adjusted Rand index" in page.partition("Terms")[2]


WIDEST = """<script>onload = () => {
  const frame = document.querySelector("iframe").contentDocument;
  const boxes = [frame.documentElement, ...frame.querySelectorAll(".scroll:has(.words)")];
  const cells = [...frame.querySelectorAll("td > span")];
  document.title = Math.max(...[...boxes, ...cells].map(each => each.scrollWidth - each.clientWidth));
}</script><iframe src="run/report.html" width="360" height="9000"></iframe>"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_on_a_phone_long_names_and_the_confusion_matrix_fit():
    folder = write_recordings(
        Path("data"), [f"Participant_0{n}_left_wrist_GENEActiv_2024_baseline" for n in range(3)]
    )
    for path in folder.rglob("*.csv"):
        edit(
            path,
            lambda rows: rows.assign(
                label=rows["label"] + "_on_the_treadmill_with_support_" + (rows.index // 1000).astype(str)
            ),
        )
    fedsense.run(strategy="pooled", data_dir=folder, output_dir="run")
    Path("phone.html").write_text(WIDEST)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update "
    flags += "disable-sync allow-file-access-from-files user-data-dir=profile dump-dom" + " no-sandbox" * (
        not os.geteuid()
    )
    browser = ["chromium", *(f"--{flag}" for flag in flags.split()), "--host-resolver-rules=MAP * ~NOTFOUND"]
    shown = subprocess.check_output(
        [*browser, Path("phone.html").absolute().as_uri()], text=True, timeout=120
    )
    assert "<title>0</title>" in shown and 'class="narrow"' in Path("run/report.html").read_text()
