"""The files of a table. They name nobody."""

import io
from pathlib import Path

import pandas as pd

from common.arrays import Arrays
from common.options import given
from common.store.atomic import write_atomically
from common.store.model_file import StoredModel
from fedsense.model.diary.wearer import DiaryOptions, column_of
from fedsense.report.methods_text import measuring
from fedsense.report.pages import page, text_of
from fedsense.report.plots import Image, figure, image
from fedsense.spreadsheet import write_rows
from fedsense.store.checkpoint import Checkpoint
from fedsense.store.run_folder import Summary
from fedsense.tables.cases import FATES, PLACEMENTS
from fedsense.tables.guards import shown
from fedsense.tables.question import Question

LEARNT_FROM = (
    "The model has learnt from {} of those whom it measures. It is more often right on them than on others, "
    "which can bias a comparison."
)
MAY_HAVE_LEARNT = "It is not known whether the model has learnt from {} of those whom it measures."


def _plot(names: pd.Series, rows: pd.DataFrame, centre: str, label: str) -> Image:
    with figure(0.9 + 0.45 * len(rows)) as drawing:
        axes = drawing.subplots()
        places = range(len(rows))
        axes.errorbar(rows[centre], places, xerr=rows["high"] - rows[centre], fmt="o", capsize=3)
        for place, name in enumerate(names):
            axes.text(0.01, place - 0.18, name[:55], transform=axes.get_yaxis_transform())
        if centre == "estimate":
            axes.axvline(0, color="#6b7280", linewidth=1)
        axes.set(yticks=[], ylim=(len(rows) - 0.6, -0.6), xlabel=label)
        return image(drawing, f"{label}, with 95% confidence intervals")


def write_table(
    folder: Path,
    question: Question,
    table: pd.DataFrame,
    means: pd.DataFrame,
    census: Arrays,
    stored: StoredModel | None,
    run: Checkpoint,
    least: int,
) -> Summary:
    for name, rows in (("table.csv", table), ("means.csv", means)):
        text = io.StringIO()
        write_rows(text, [rows.columns, *rows.itertuples(index=False)])
        write_atomically(folder / name, text.getvalue())
    analysed = int(census["fates"][0])
    counts = {"enrolled": census["fates"].sum(), **dict(zip(FATES, census["fates"], strict=True))}
    activities = [label for label in stored.labels if column_of(label) in question.columns] if stored else []
    doubts = zip((LEARNT_FROM, MAY_HAVE_LEARNT), census["learnt-from"], strict=True)
    summary: Summary = {
        "status": "finished",
        "formula": question.formula,
        "counts": {name: shown(int(count), least) for name, count in counts.items()},
        "warnings": [text.format(shown(int(count), least)) for text, count in doubts if count and activities],
        "table": table.to_dict("list"),
        "means": means.to_dict("list"),
    }
    options = DiaryOptions.parse({key: question.reading.get(key) for key in DiaryOptions.own_keys()})
    placements = [name for name, count in zip(PLACEMENTS, census["placements"], strict=True) if count]
    values = summary | measuring(run.settings.replace(**given(question.reading)), options, stored, placements)
    values |= {"devices": len(run.profiles), "sent": run.sent, "activities": activities}
    write_atomically(folder / "methods.md", text_of("table-methods", **values))
    response = question.columns[0]
    effects = table[table["term"] != "Intercept"]
    plots = [_plot(effects["term"], effects, "estimate", f"Difference in {response}")] if len(effects) else []
    plots.append(_plot(means["column"] + " " + means["level"], means, "mean", f"Mean {response}"))
    lead = f"A linear model of {analysed:,} participants, from sums alone."
    cells = {"terms": table.to_numpy().tolist(), "levels": means.to_numpy().tolist()}
    write_atomically(
        folder / "table.html", page("table", question.formula, lead, plots=plots, **values, **cells)
    )
    return summary
