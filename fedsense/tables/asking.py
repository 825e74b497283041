"""From what the user typed to the settings of a table."""

import json
from os import PathLike
from pathlib import Path

from common.errors import FedsenseError, did_you_mean
from common.options import Overrides, given
from common.settings import TABLE_KEY, Settings
from common.store.model_file import model_file
from fedsense.model.diary.wearer import DiaryOptions
from fedsense.recordings.signal import READING_KEYS
from fedsense.tables.question import Question

DIARY_KEYS = (*READING_KEYS, "placement", *DiaryOptions.own_keys())
RUN_KEYS = ("data-dir", "file-pattern", "exclude-devices", "secure-sum", "collect-for", "round-timeout")
MORE_KEYS = ("join-timeout", "cache-dir", "workers")


def table_overrides(
    formula: str, model: str | PathLike[str] | None, settings: Overrides, *, is_simulated: bool
) -> dict[str, object]:
    keys = given(settings)
    known = (*DIARY_KEYS, *RUN_KEYS, *MORE_KEYS)
    for key in keys.keys() - set(known):
        raise FedsenseError(f"'{key}' is not a setting of a table.{did_you_mean(key, known)}")
    if is_simulated and "data-dir" not in keys:
        raise FedsenseError("Name the study's folder with data-dir=FOLDER, or a fleet with --superlink.")
    options = DiaryOptions.parse({key: keys.pop(key, None) for key in DiaryOptions.own_keys()})
    flat = Settings.parse(keys).flat()
    reading = {key: flat[key] for key in keys if key in DIARY_KEYS} | options.flat()
    path = str(model_file(Path(model).expanduser().absolute())) if model else None
    question = Question(formula, path, reading)
    asked = json.dumps({"formula": question.formula, "model": path, "reading": reading})
    return keys | {"strategy": "pooled", "dataset": "recordings", "label-file": "none", TABLE_KEY: asked}
