"""Comparing and ordering the names that users give to devices, channels and classes."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache

from common.errors import FedsenseError

NAMED_ALIKE = 3


@lru_cache(maxsize=2**12)
def fold(name: str) -> str:
    """Return the form in which two spellings of a name are equal: no case, no stray spaces."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def id_key(name: str) -> str:
    """Return the form in which '01', '1' and '1.0' are one id, and so are 'Day_1' and 'day-01'."""
    digits = re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"^(\d+)[.,]0+$", r"\1", fold(name)))
    return re.sub(r"[\W_]+", " ", digits).strip()


def natural_key(name: str) -> tuple[list[tuple[int, str]], str]:
    """Sort key that puts 'pi-2' before 'pi-10'."""
    parts = re.findall(r"[0-9]+|[^0-9]+", fold(name))
    return [(int(part), "") if part[0] in "0123456789" else (-1, part) for part in parts], name


def distinct_names(names: Iterable[str], key: Callable[[str], str] = fold) -> tuple[str, ...]:
    """Return each name once, in its first spelling, sorted."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(key(name), name)
    return tuple(sorted(first.values(), key=natural_key))


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def require_among(devices: Collection[str], key: str, named: Iterable[str]) -> None:
    """Refuse a setting that names a device which is not there."""
    if strangers := [name for name in named if fold(name) not in map(fold, devices)]:
        raise FedsenseError(f"{key} names {listing(strangers)}, but the devices are: {listing(devices, 20)}.")


def grouped(messages: Iterable[tuple[str, str]]) -> list[str]:
    """Take (name, message) pairs, and word once a cause that many files or devices share."""
    by_cause: dict[str, dict[str, str]] = {}
    for name, message in messages:
        cause = re.sub(r" Likewise row.*|'[^']*'|\S*\d\S*|\S+/\S+", "", message.replace(name, ""))
        by_cause.setdefault(cause, {}).setdefault(message, name)
    lines: list[str] = []
    for alike in by_cause.values():
        others = list(dict.fromkeys(alike.values()))[1:]
        if len(others) < NAMED_ALIKE:
            lines += alike
        else:
            more = f"The same in {len(others) + 1:,} altogether, also: {listing(others, NAMED_ALIKE)}."
            lines.append(f"{next(iter(alike))} {more}")
    return lines


def channel_difference(own: Sequence[str], usual: Sequence[str], whose: str = "the others'") -> str | None:
    """Say which channels are lacking or added, if any."""
    lacking = [name for name in usual if fold(name) not in map(fold, own)]
    added = [name for name in own if fold(name) not in map(fold, usual)]
    parts = [f"{verb} {listing(names)}" for verb, names in (("lacks", lacking), ("adds", added)) if names]
    return f"its channels differ from {whose}: it {' and '.join(parts)}" if parts else None


@lru_cache(maxsize=4096)
def label_key(name: str) -> str:
    """Return the form in which 'Stairs-Up' and 'stairs up' are one class, but not '1.5' and '15'."""
    marks = r"[\s_.,:;/\\|'\"\u2019()\[\]!?\u2010-\u2015-]+"

    def kept(match: re.Match[str]) -> str:
        before, after = match.string[: match.start()][-1:], match.string[match.end() :][:1]
        is_sign = match[0].endswith("-") and (not after or (after.isdigit() and not before))
        return "." if before.isdigit() and after.isdigit() else "-" * is_sign

    plain = fold(unicodedata.normalize("NFKC", name))  # East Asian keyboards type full-width letters
    return re.sub(marks, kept, plain) or plain


def distinct_labels(names: Iterable[str]) -> tuple[str, ...]:
    """Return each class once, in its first spelling, sorted."""
    return distinct_names(names, label_key)
