import csv
import math
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from common.errors import FedsenseError
from fedsense.report.pages import PageTable
from fedsense.research.study.formats import as_latex, as_markdown
from fedsense.research.study.plan import StudyPlan, Tuning, arms, read_study
from fedsense.research.study.results import ArmResult, main_tables, paired_difference
from fedsense.research.study.tuning import candidates, choose_settings
from tests.helpers import ROOT, cli, snapshot


def test_paired_difference_by_hand():
    mean, half = paired_difference({0: 0.9, 1: 0.6, 2: 0.8, 3: 0.1}, {0: 0.8, 1: 0.4, 2: 0.5})
    assert mean == pytest.approx(0.2) and half == pytest.approx(4.303 * 0.1 / math.sqrt(3), abs=1e-4)
    assert paired_difference({0: 1.0}, {0: 0.5}) == (0.5, None) and paired_difference({0: 1.0}, {}) is None


def test_every_row_gets_the_same_number_of_tries():
    tuning = Tuning.model_validate(
        {"trials": 3, "space": {"alpha": ["1", "2", "3"]}, "extra-space": {"rich": {"beta": list("12345")}}}
    )
    assert len(candidates(tuning, "plain")) == len(candidates(tuning, "rich")) == 3


def test_the_tries_are_laid_over_the_best_start():
    Path("s.yaml").write_text("""
        grid: {strategy: [fedavg, fedali]}
        tune:
          starts: [{momentum: 0.1}, {momentum: 0.3}]
          own-starts: {fedali: [{momentum: 0.6}, {momentum: 0.5}]}
          trials: 2
          space: {augment: [0.1, 0.2]}
    """)

    def outcomes(cells):
        values = {cell.name: cell.settings.flat() for cell in cells}
        assert all(own["evaluate-on"] == "validation" for own in values.values())
        return {name: {"accuracy": own["momentum"] + own["augment"]} for name, own in values.items()}

    study = read_study(Path("s.yaml"), {})
    choices = choose_settings(arms(study), study.tune, SimpleNamespace(outcomes=outcomes))
    assert [choice.overrides for choice in choices] == [
        {"momentum": m, "augment": "0.2"} for m in ("0.3", "0.6")
    ]
    assert [len(choice.trials) for choice in choices] == [4, 4]


def test_names_stay_text_in_markdown_and_latex():
    table = PageTable("t", ["a"], [[r"<b>|50%_\input{x}"]])
    assert r"\<b\>\|50%\_\\input{x}" in as_markdown("t", [table])
    assert r"50\%\_\textbackslash{}input\{x\}" in as_latex("t", [table])


@pytest.mark.parametrize("path", sorted((ROOT / "studies").rglob("*.yaml")), ids=lambda path: path.stem)
def test_the_shipped_studies_are_valid(path):
    study = read_study(path, {})
    for arm in arms(study):
        tune = study.tune or Tuning(trials=1)
        starts, tries = tune.own_starts.get(arm.row, tune.starts), candidates(tune, arm.row)
        for start in starts or [{}]:
            names = {arm.cell(0, point).name for point in [*starts, *(start | each for each in tries)]}
            assert len(names) == len(starts) + (tune.trials if any(tries) else 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gird: {}", "Did you mean 'grid'"),
        ("grid: {alfa: [1]}", "Did you mean 'alpha'"),
        ("grid: {alpha: [1, x]}", "alpha=x is not valid"),
        ("grid: {seed: [1, 2]}", "sets seed itself"),
        ("baseline: fedavg", "none of the rows"),
        ("{grid: {alpha: [1]}, tune: {trials: 1, own-starts: {'1': [{}]}}}", "equal tries"),
        ("seeds: [", "not valid YAML"),
    ],
)
def test_a_bad_study_is_refused_before_any_run(text, message):
    Path("s.yaml").write_text(text)
    with pytest.raises(FedsenseError, match=message):
        arms(read_study(Path("s.yaml"), {}))


@pytest.mark.slow
def test_a_study_tunes_survives_a_failure_and_resumes(windows):
    Path("s.yaml").write_text("""
        settings: {dataset: arrays, num-rounds: 3, num-clients: 3, dimension: 128}
        variants:
          "=hd": {strategy: feduhd}
          plain: {strategy: kmeans}
          broken: {strategy: feduhd, num-clients: 999}
        seeds: 2
        tune: {trials: 2, space: {num-clusters: [1, 6]}}
    """)
    first = cli("bench", "s.yaml", f"data-dir={windows['data-dir']}", code=1)
    assert "2 runs failed, the first with: 120 training samples cannot fill 999 clients" in first.stderr
    rows = list(csv.DictReader(Path("results/s.csv").read_text().splitlines()))
    assert [(row["row"], row["status"]) for row in rows[::2]] == [
        ("'=hd", "finished"),
        ("plain", "finished"),
        ("broken", "failed"),
    ]
    assert rows[0]["split_digest"] == rows[2]["split_digest"] != rows[1]["split_digest"]
    assert rows[0]["chosen_settings"] == "num-clusters=6"
    configs = [path.read_text() for path in Path("results/cells").glob("*/config.yaml")]
    assert sum("evaluate-on: validation" in text for text in configs) == 4 and len(configs) == 8
    assert re.search(r"\| plain \| 2/2 \| [\d.]+ ± [\d.]+ \| [-+][\d.]+ \[", Path("results/s.md").read_text())
    assert "<img" in Path("results/s.html").read_text() and r"\toprule" in Path("results/s.tex").read_text()

    before = snapshot("results/cells")
    second = cli("bench", "s.yaml", f"data-dir={windows['data-dir']}", code=1)
    assert snapshot("results/cells") == before and second.stdout == first.stdout


@pytest.mark.slow
def test_a_study_with_noise_says_that_its_scores_are_noisy(windows):
    Path("s.yaml").write_text("settings: {dataset: arrays, strategy: pooled, num-clients: 3}\nseeds: 1")
    study = ("bench", "s.yaml", f"data-dir={windows['data-dir']}")
    assert "noisy" not in cli(*study).stdout
    assert "scores are noisy" in cli(*study, "dp-epsilon=4", "dp-unit=device", "num-rounds=2").stdout


def test_pooled_reaches_a_goal_in_one_round_however_many_the_study_has(windows):
    settings = "settings: {dataset: arrays, strategy: pooled, num-clients: 3, num-rounds: 4}"
    Path("s.yaml").write_text(f"{settings}\nseeds: 1\ngoal: 1")
    lines = cli("bench", "s.yaml", f"data-dir={windows['data-dir']}").stdout.splitlines()
    header = next(at for at, line in enumerate(lines) if line.endswith("| Rounds to 1% |"))
    assert lines[header + 2].endswith("| 1 |")


def test_rounds_to_a_goal_are_the_median_seeds_or_a_dash():
    def shown(*curves):
        outcomes = {s: {"status": "finished", "accuracy": 0.9, "curve": c} for s, c in enumerate(curves)}
        study = StudyPlan(goal=90)
        (table,) = main_tables([ArmResult(arms(study)[0], outcomes)], study)
        return dict(zip(table.header, table.rows[0], strict=True))["Rounds to 90%"]

    early, late, never = [(3, 0.95)], [(3, 0.5), (6, 0.9), (9, 0.8)], [(3, 0.89)]
    assert (shown(early, late, never), shown(early, never, never)) == ("6", "-")
