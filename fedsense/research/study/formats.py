"""A study's results as CSV, Markdown and LaTeX. Names from users stay text in each."""

import io
from collections.abc import Iterable, Sequence

from fedsense.report.methods_text import escaped
from fedsense.report.pages import PageTable
from fedsense.research.study.figures import VOTE, recall_of
from fedsense.research.study.results import ArmResult, settings_text
from fedsense.spreadsheet import write_rows

CSV_FIGURES = (
    "status", "rounds", "accuracy", "final_accuracy", "worst_client_accuracy", "cluster_count",
    "hungarian_accuracy",
    "nmi", "ari", "bytes_up", "bytes_down", "device_cpu_seconds", "seconds", "data_digest",
    "split_digest", "error",
)  # fmt: skip
# These stand last, so that the other columns keep their places.
LATER_FIGURES = (
    "named_accuracy", "own_mix_accuracy", "too_little", VOTE, f"worst_client_{VOTE}", "worst_device_accuracy",
    f"worst_device_{VOTE}", "wearers_are_new",
)  # fmt: skip
LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "\n": " ",
    }
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
)


def as_csv(results: Sequence[ArmResult]) -> str:
    """Return one row for each run."""
    outcomes = [outcome for result in results for outcome in result.outcomes.values()]
    classes = list(
        dict.fromkeys(name for outcome in outcomes if "recall" in outcome for name in outcome["classes"])
    )
    voted = classes if any(VOTE in outcome for outcome in outcomes) else []
    rows: list[list[object]] = [
        [
            "row",
            "condition",
            "seed",
            *CSV_FIGURES,
            "chosen_settings",
            "cell",
            *(f"recall {name}" for name in classes),
            *LATER_FIGURES,
            *(f"majority vote recall {name}" for name in voted),
        ]
    ]
    for result in results:
        chosen = settings_text(result.choice.overrides) if result.choice else ""
        for seed, outcome in result.outcomes.items():
            figures = (outcome.get(key) for key in CSV_FIGURES)
            rows.append(
                [
                    result.arm.row,
                    result.arm.condition,
                    seed,
                    *figures,
                    chosen,
                    result.cells[seed],
                    *map(recall_of(outcome, "recall").get, classes),
                    *map(outcome.get, LATER_FIGURES),
                    *map(recall_of(outcome, f"{VOTE}_recall").get, voted),
                ]
            )
    text = io.StringIO()
    write_rows(text, rows)
    return text.getvalue()


def as_markdown(title: str, tables: Iterable[PageTable]) -> str:
    """Return the tables as one Markdown page."""
    lines = [f"# {escaped(title)}"]
    for table in tables:
        rows = [table.header, ["---"] * len(table.header), *table.rows]
        lines += ["", f"## {escaped(table.title)}", ""]
        lines += ["| " + " | ".join(map(escaped, row)) + " |" for row in rows]
        lines += ["", escaped(table.note)] if table.note else []
    return "\n".join(lines) + "\n"


def as_latex(title: str, tables: Iterable[PageTable]) -> str:
    """Return the tables as floats, for a document that loads booktabs."""

    def line(row: Sequence[object]) -> str:
        return " & ".join(str(cell).translate(LATEX_ESCAPES) for cell in row) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        caption = f"{title}: {table.title}. {table.note}".translate(LATEX_ESCAPES)
        lines += [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}"]
        lines += [
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            r"\toprule",
            line(table.header),
            r"\midrule",
        ]
        lines += [*map(line, table.rows), r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"
