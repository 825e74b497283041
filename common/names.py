"""Comparing and ordering the names that users give to devices, channels and classes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence


def fold(name: str) -> str:
    """Return the form in which two spellings of a name are equal: no case, no stray spaces."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def natural_key(name: str) -> tuple[list[tuple[int, str]], str]:
    """Sort key that puts 'pi-2' before 'pi-10'."""
    parts = re.findall(r"[0-9]+|[^0-9]+", fold(name))
    return [(int(part), "") if part[0] in "0123456789" else (-1, part) for part in parts], name


def distinct_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return each name once, in its first spelling, sorted."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(fold(name), name)
    return tuple(sorted(first.values(), key=natural_key))


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def channel_difference(own: Sequence[str], usual: Sequence[str]) -> str | None:
    """Say which channels are lacking or added, if any."""
    lacking = [name for name in usual if fold(name) not in map(fold, own)]
    added = [name for name in own if fold(name) not in map(fold, usual)]
    parts = [f"{verb} {listing(names)}" for verb, names in (("lacks", lacking), ("adds", added)) if names]
    return f"its channels differ from the others': it {' and '.join(parts)}" if parts else None
