"""`fedsense diary`."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from common.errors import FedsenseError
from fedsense.commands.options import Force, ModelAndFolder, model_and_folder, require_free, warnings_shown


def diary(
    words: ModelAndFolder,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("diary"),
    force: Force = False,
) -> None:
    """Write how each wearer spent each day: wear, intensity and sleep, and with a model the activities."""
    from fedsense.model.diary.diary import Diary
    from fedsense.model.model import load_model
    from fedsense.recordings.files import Person
    from fedsense.report.diary_files import FILES, PAGE, require_writable, write_diary

    model, folder, overrides = model_and_folder(words)
    if output.resolve().is_relative_to(folder.resolve()):
        raise FedsenseError(
            f"{output} is inside {folder}, where its bouts would be read as labels. Choose another --output."
        )
    for name in FILES:
        require_free(output / name, force)
    require_writable(output)
    loaded = load_model(model) if model else None
    started = time.monotonic()
    shown: set[tuple[Person, int]] = set()

    def show(person: "Person", recording: str, hours: float) -> None:
        day = int(hours // 24)
        if (person, day) not in shown:
            shown.add((person, day))
            done = places[person]
            left = (time.monotonic() - started) * (len(places) - done) / (done + 1) / 60
            text = f"[{done + 1}/{len(places)}] {recording}" + f", day {day + 1}" * bool(day)
            print(text + f", about {left:.0f} min left" * (left >= 1), file=sys.stderr, flush=True)

    with warnings_shown():
        found = (
            Diary.of(folder, overrides, loaded.judge, loaded._stored)
            if loaded
            else Diary.of(folder, overrides)
        )
        places = {person: number for number, person in enumerate(found.study.people)}
        write_diary(found, output, show)
    print(f"Wrote {', '.join(FILES[:-1])} and {output / PAGE}")
