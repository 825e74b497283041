"""`file-pattern`: taking a device, a participant, a label, a sensor and a recording from a path."""

import re
from collections.abc import Sequence
from functools import lru_cache

from common.names import fold
from fedsense.recordings.layout.sensor_names import SENSOR_NAME

FIELDS = ("device", "participant", "label", "sensor", "recording")
WORDS = re.compile(r"[^\W_]+|[\W_]")


@lru_cache(maxsize=16)
def _compiled(pattern: str, fields: tuple[str, ...], repeat: str) -> re.Pattern[str]:
    wildcards = {"**/": "(?:.+/)?", "**": ".+", "*": "[^/]*", "?": "[^/]"}
    parts, seen = [], set()
    for token in re.findall(r"\{\w*\}|\*\*/?|.", pattern.replace("\\", "/").removeprefix("./")):
        name = token[1:-1].lower()
        if name in fields:
            own = {"device": repeat, "participant": "+?"}.get(name, "+")
            parts.append(f"(?P={name})" if name in seen else f"(?P<{name}>[^/]{own})")
            seen.add(name)
        else:
            parts.append(wildcards.get(token) or ("[^/]+" if len(token) > 1 else re.escape(token)))
    return re.compile(
        "".join(parts) + r"(?:\.gz|(?:(?<=\.zip)|(?<=\.xlsx)|(?<=\.xls))/.+)?", re.IGNORECASE | re.DOTALL
    )


def fields_of(pattern: str, name: str, fields: tuple[str, ...] = FIELDS) -> dict[str, str] | None:
    """Return what a pattern such as `{label}_{trial}/sub_{device}.csv` finds, or None if it does not fit."""
    match = _compiled(pattern, fields, "+").fullmatch(name)
    found = match.groupdict() if match else {}
    # A field takes all that it can, but the sensor's name is no part of the device's.
    if fold(found.get("sensor", "")) in WORDS.findall(fold(found.get("device", "")))[1:]:
        match = _compiled(pattern, fields, "+?").fullmatch(name)
    # A folder's name may hold a line break, which the name of a device or a class must not.
    return {key: re.sub(r"[\n\r]+", " ", text) for key, text in match.groupdict().items()} if match else None


def fits_any(pattern: str, names: Sequence[str]) -> bool:
    """Return whether a pattern fits one of some paths."""
    return any(fields_of(pattern, name) is not None for name in names)


def pattern_for_sensors(names: Sequence[str]) -> str | None:
    """Return the pattern of paths that differ in their sensors and one more word, the device."""
    words = [WORDS.findall(name) for name in names]
    if len(set(map(len, words))) > 1:
        return None
    parts = [
        each[0]
        if len(set(each)) == 1
        else "{sensor}"
        if all(map(SENSOR_NAME.fullmatch, each))
        else "{device}"
        for each in zip(*words, strict=True)
    ]
    return "".join(parts) if parts.count("{device}") == 1 and "{sensor}" in parts else None


def patterns_for(names: Sequence[str], field: str) -> list[str]:
    """Return the patterns that take a folder's or a file's name, or a part of one, as a field."""
    found = []
    for name in dict.fromkeys([*names[:1], *names[-1:]]):
        parts = name.split("/")
        for depth, part in enumerate(parts):
            is_last = depth == len(parts) - 1
            stem, _, ending = part.removesuffix(".gz").partition(".") if is_last else (part, "", "")
            marks = sorted(set(stem) & set("_- "), reverse=True)
            forms = [
                f"{before}{{{field}}}{after}"
                for before in ("", *(f"*{mark}" for mark in marks))
                for after in ("", *(f"{mark}*" for mark in marks))
            ]
            tails = (f".{ending}", ".*") if is_last else ("/**",)
            found += ["*/" * depth + form + tail for form in forms for tail in tails]
    return list(dict.fromkeys(found))
