"""What a study ran: the settings that all its runs share, and what each row changes."""

from collections.abc import Callable, Sequence

from common.names import listing
from common.options import AUTO, given
from common.settings import FOLDS, Settings
from fedsense.report.pages import PageTable
from fedsense.report.wording import scored_on
from fedsense.research.study.plan import StudyPlan
from fedsense.research.study.results import ArmResult, settings_text

NARROWED = "Narrowed to"
NOISY_SCORES = "with dp-epsilon, scores are noisy too, and tend to understate the model"
# These are stated by name, or say only where and how fast.
STATED = ("dataset", "partition", "alpha", "num-rounds", "preset", "data-dir", "cache-dir", "workers")


def _split(settings: Settings) -> str:
    if settings.dataset == "recordings":
        return "the folder's devices"
    if settings.partition.endswith("dirichlet"):
        return f"{settings.partition}, alpha {settings.alpha:g}"
    return {"iid": "at random (iid)", "subject": "by person (subject)"}[settings.partition]


def setup_tables(study: StudyPlan, results: Sequence[ArmResult]) -> list[PageTable]:
    """Return the table of the whole study, and that of its rows if their names do not say all."""
    settings = [result.arm.cell(study.first_seed, {}).settings for result in results]
    finished = [o for result in results for o in result.outcomes.values() if o["status"] == "finished"]

    def values(word: Callable[[Settings], object]) -> str:
        return "; ".join(dict.fromkeys(str(word(each)) for each in settings))

    last = study.first_seed + study.seeds - 1
    seeds = f"{study.first_seed} to {last}" if study.seeds > 1 else f"{last} alone"
    others = {key: value for key, value in given(study.settings).items() if key not in (*STATED, *study.grid)}
    facts = {
        NARROWED: settings_text(study.narrowed),
        "Data set": values(lambda s: s.dataset + (f" ({s.data_dir.name})" if s.data_dir else "")),
        "Split": values(_split),
        "Devices": listing(sorted({len(outcome["devices"]) for outcome in finished})),
        "Scored on": "; ".join(dict.fromkeys(map(scored_on, finished))),
        "Rounds": values(lambda s: s.num_rounds),
        "Preset": values(lambda s: s.preset),
        "Seeds": seeds + (f", which take the {FOLDS} folds of people in turn" if study.folds else ""),
        "Noise": NOISY_SCORES if any(each.dp_epsilon for each in settings) else "",
        "No effect": " ".join(dict.fromkeys(o["idle_keys"] for o in finished if o.get("idle_keys"))),
        "Other settings": settings_text(others),
    }
    tables = [
        PageTable(
            "What was run", ["Setting", "Value"], [[name, text] for name, text in facts.items() if text]
        )
    ]
    changes = {
        r.arm.label: settings_text({k: v for k, v in r.arm.own.items() if v != AUTO}) or "nothing"
        for r in results
    }
    rows = PageTable("What each row changes", ["Row", "Changes"], list(changes.items()))
    return [*tables, rows] if any(label != text for label, text in changes.items()) else tables
