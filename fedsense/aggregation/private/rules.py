"""What a private run cannot do. The server checks this for the user, and each device for itself."""

import re

from common.errors import FedsenseError
from common.method import Method
from common.options import Overrides
from common.settings import Settings
from common.steps import Step
from fedsense.recordings.files import FORMATS

# These can make a row of a file its header, or any column its labels.
NAME_CHANNELS = ("skip-rows", "sensor-column", "encoding")
NAME_CLASSES = ("label-column", "columns", "label-file", "label-columns")


def check_settings(settings: Settings, method: type[Method]) -> None:
    """Refuse keys that do not go together."""
    if settings.dp_epsilon and not settings.dp_unit:
        raise FedsenseError(
            "dp-epsilon needs dp-unit. 'window' hides any one window, but not a wearer's habits. "
            "'participant' hides all of one person's data, and needs hundreds of them."
        )
    if settings.dp_unit and not settings.dp_epsilon:
        raise FedsenseError("dp-unit needs dp-epsilon.")
    if settings.dp_epsilon and settings.cross_validate:
        raise FedsenseError(
            "cross-validate cannot go with dp-epsilon: a window would be in sums of both kinds."
        )
    if not settings.is_private:
        return
    asked = f"dp-unit={settings.dp_unit}" if settings.dp_unit else "secure-sum=true"
    if method.is_personalised:
        raise FedsenseError(f"strategy={settings.strategy} has no shared model, so it cannot have {asked}.")
    if settings.dp_unit == "window" and not method.protects_windows:
        raise FedsenseError(
            f"dp-unit=window is for pooled and feduhd. In {settings.strategy}, one window changes what the "
            "others add. Use dp-unit=device."
        )
    required: Overrides = {"link-noise": 0, "packet-loss": 0, "bit-flips": 0}
    if settings.dp_unit:
        required = {**required, **method.required_with_noise(settings)}
    if settings.dp_unit == "window":
        required = {**required, "min-count": 1}
    values = settings.flat() | method.Options.parse(settings.flat()).flat()
    if wrong := [f"{key}={str(value).lower()}" for key, value in required.items() if values[key] != value]:
        raise FedsenseError(f"{asked} needs {' '.join(wrong)}.")


def hides_classes(settings: Settings, *, is_real: bool) -> bool:
    """Return whether the classes' names are gathered in a sum. A data set's own list is nobody's secret."""
    is_own = is_real or settings.dataset == "recordings"
    return settings.secure_sum and is_own and not (settings.classes or settings.dp_epsilon)


def _require_no_words(pattern: str) -> None:
    """Whether a pattern fits tells the server whether its words are in a file's name."""
    ending = r"(?<=\.)(" + "|".join(FORMATS.values()).replace("(/[^/]+)?", "") + r"|gz)(?=\.gz$|$)"
    parts = re.split(r"(\{\w*\}|[*/\\_. -]+)", re.sub(ending, "", pattern, flags=re.IGNORECASE))
    if any(parts[::2]):
        kept = pattern[len(re.sub(ending, "", pattern, flags=re.IGNORECASE).rstrip(".")) :]
        loose = "".join("*" if part and not at % 2 else part for at, part in enumerate(parts)).rstrip(".")
        raise FedsenseError(
            "A private device takes no words in file-pattern, which would test its files' names. Write "
            f"file-pattern='{re.sub(r'[*]{3,}', '*', loose)}{kept}'"
        )


def check_classes(settings: Settings, method: type[Method], *, is_real: bool) -> None:
    """Refuse a run that would take names from a device's files past the masks or the noise."""
    if (
        settings.dp_epsilon
        and method.supervised
        and not settings.classes
        and (is_real or settings.dataset == "recordings")
    ):
        raise FedsenseError(
            "Under dp-epsilon, a label's name would give away even one window. Name the classes "
            "yourself, as in "
            "classes=walking,sitting"
        )
    if not (is_real and settings.is_private and settings.dataset == "recordings"):
        return
    _require_no_words(settings.file_pattern or "")
    values = settings.flat()
    usual = Settings().flat()
    changed = [key for key in (*NAME_CHANNELS, *NAME_CLASSES) if values[key] not in (usual[key], "none")]
    changed += ["file-pattern"] * bool(re.search(r"\{(label|sensor)\}", settings.file_pattern or "", re.I))
    needed = {
        "classes": changed and not settings.dp_epsilon,
        "channels": {*changed} & {*NAME_CHANNELS} or "{sensor}" in (settings.file_pattern or "").lower(),
    }
    if lacking := [key for key, is_needed in needed.items() if is_needed and not values[key]]:
        raise FedsenseError(
            f"With {changed[0]} set, any cell could pass for a name, so a private device sends no "
            f"names from its "
            f"files. Give them in {' and '.join(lacking)}."
        )


def check_step(step: Step, settings: Settings) -> None:
    """Refuse a step that is more than a sum, or in which one window's part has no bound."""
    if step.sees_devices:
        raise FedsenseError(
            f"strategy={settings.strategy} needs each device's upload by itself, so it cannot have "
            "secure-sum or dp-epsilon. On a real fleet, set secure-sum=false."
        )
    if settings.dp_unit == "window" and not step.bounds_each_window:
        raise FedsenseError(
            f"The step {type(step).__name__} does not bound a window's part. Use dp-unit=device."
        )
