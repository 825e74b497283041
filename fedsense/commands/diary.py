"""`fedsense diary`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from common.errors import FedsenseError
from fedsense.commands.options import (
    Assignments,
    Folder,
    Force,
    ModelPath,
    read_overrides,
    require_free,
    warnings_shown,
)


def diary(
    model: ModelPath,
    folder: Folder,
    assignments: Assignments = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("diary"),
    force: Force = False,
) -> None:
    """Write how each wearer spent each day: three tables and a page."""
    from fedsense.model.diary.diary import Diary
    from fedsense.model.model import load_model
    from fedsense.recordings.files import Person
    from fedsense.report.diary_files import FILES, PAGE, write_diary

    if output.resolve().is_relative_to(folder.resolve()):
        raise FedsenseError(
            f"{output} is inside {folder}, where its bouts would be read as labels. Choose another --output."
        )
    for name in FILES:
        require_free(output / name, force)
    loaded, shown = load_model(model), set[tuple[str, int]]()

    def show(person: "Person", recording: str, hours: float) -> None:
        if (key := (recording, int(hours // 24))) not in shown:
            shown.add(key)
            place = f"{list(found.study.people).index(person) + 1}/{len(found.study.people)}"
            print(
                f"[{place}] {recording}" + f", day {key[1] + 1}" * bool(key[1]), file=sys.stderr, flush=True
            )

    with warnings_shown():
        found = Diary(loaded.judge, loaded._stored, folder, read_overrides(None, assignments))
        write_diary(found, loaded._stored.timing, output, show)
    print(f"Wrote {', '.join(FILES[:-1])} and {output / PAGE}")
