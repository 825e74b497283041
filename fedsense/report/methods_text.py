"""methods.md: what was done, in words for a paper."""

import re
import statistics
from collections.abc import Collection, Sequence
from importlib.metadata import version

from common.options import AUTO
from common.settings import RecordingOptions, Settings
from common.store.model_file import StoredModel
from fedsense.model.diary.diary import Diary
from fedsense.model.diary.wearer import DiaryOptions, Wearer
from fedsense.report.pages import text_of


def escaped(text: object) -> str:
    """Keep a user's words from being read as Markdown."""
    return re.sub(r"([\\`*_|<>&]|\](?=[(\[:]))", r"\\\1", " ".join(str(text).split()))


def measuring(
    settings: Settings, options: DiaryOptions, stored: StoredModel | None, placements: Collection[str | None]
) -> dict[str, object]:
    """Return what the paragraph on the measures needs."""
    usual = Settings().flat()
    own = {key: settings.flat()[key] for key in RecordingOptions.own_keys()}
    changed = {
        key: value for key, value in own.items() if value not in (usual[key], AUTO) and "label" not in key
    }
    changed = {key: value for key, value in changed.items() if not key.startswith(("holdout", "cross"))}
    return {
        "version": version("fedsense"),
        "options": options,
        "stored": stored,
        "placements": placements,
        "settings": " ".join(f"{key}={value}" for key, value in (changed | options.flat()).items()),
        "md": escaped,
    }


def diary_methods(diary: Diary, wearers: Sequence[tuple[str | None, Wearer]]) -> str:
    """Each wearer comes with the reason for their exclusion, if there is one."""
    fits = [fit for _, wearer in wearers for fit in wearer.fits.values()]
    errors = [(fit.error_before, fit.error_after) for fit in fits if fit.error_after is not None]
    placements = {wearer.placement for _, wearer in wearers}
    return text_of(
        "diary-methods",
        **measuring(diary.study.settings, diary.options, diary.stored, placements),
        wearers=wearers,
        sensors=len(fits),
        calibrated=len(errors),
        errors=[1000 * statistics.median(own) for own in zip(*errors, strict=True)],
        withdrawn=len({file.person for file in diary.study.listed.withdrawn}),
    )
