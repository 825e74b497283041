"""A whole study: tune, run, and write the results."""

import re
from itertools import product
from pathlib import Path

from common.store.atomic import write_atomically
from fedsense.research.study.cells import CellStore
from fedsense.research.study.figures import figures_of
from fedsense.research.study.formats import as_csv, as_latex, as_markdown
from fedsense.research.study.plan import Arm, StudyPlan
from fedsense.research.study.results import ArmResult, detail_tables, main_tables, settings_text
from fedsense.research.study.setup import NARROWED, setup_tables
from fedsense.research.study.study_page import study_page
from fedsense.research.study.tuning import Choice, choose_settings

LONGEST_NAME = 200


def run_study(study: StudyPlan, arms: list[Arm], store: CellStore) -> list[ArmResult]:
    """Return every arm's outcomes."""
    choices: list[Choice | None] = (
        [*choose_settings(arms, study.tune, store)] if study.tune else [None] * len(arms)
    )
    seeds = range(study.first_seed, study.first_seed + study.seeds)
    cells = [
        {seed: arm.cell(seed, choice.overrides if choice else {}) for seed in seeds}
        for arm, choice in zip(arms, choices, strict=True)
    ]
    # Seed by seed, so that a study stopped early has whole comparisons.
    outcomes = store.outcomes(runs[seed] for seed in seeds for runs in cells)
    return [
        ArmResult(
            arm,
            {s: figures_of(outcomes[c.name]) for s, c in runs.items()},
            choice,
            {s: c.name for s, c in runs.items()},
        )
        for arm, choice, runs in zip(arms, choices, cells, strict=True)
    ]


def write_results(study: StudyPlan, results: list[ArmResult], folder: Path, name: str) -> Path:
    """Write `name`.csv, .md, .tex and .html, and return the last.

    A narrowed study has a name of its own, and takes the plain one too unless the whole study has that.
    """
    tables = [*setup_tables(study, results), *main_tables(results, study), *detail_tables(results)]
    texts = {
        "csv": as_csv(results),
        "md": as_markdown(study.title, tables),
        "tex": as_latex(study.title, tables),
        "html": study_page(study, results),
    }
    names, page = [name], folder / f"{name}.html"
    if study.narrowed:
        is_taken = page.exists() and NARROWED.encode() not in page.read_bytes()
        own = re.sub(r"[^\w.=-]+", "-", f"{name} {settings_text(study.narrowed)}")[:LONGEST_NAME]
        names = [own] if is_taken else [own, name]
    for each, (suffix, text) in product(names, texts.items()):
        write_atomically(folder / f"{each}.{suffix}", text)
    return folder / f"{names[0]}.html"
