"""The error that users see, and helpers that word it."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class FedsenseError(Exception):
    """A problem that the user can fix. The message names the cause and what to change."""


class ResumableError(FedsenseError):
    """A run lacks devices, memory or space, and can go on once it has them."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error is Python's, NumPy's or PyTorch's way to say so."""
    marks = ("allocate memory", "out of memory", "can't start new thread")
    return isinstance(error, MemoryError) or any(mark in str(error) for mark in marks)


def out_of_memory(error: BaseException) -> str:
    """Say that memory ran out, and what takes it."""
    detail = f" ({str(error)[:200].rstrip('.')})" if str(error) else ""
    return (
        f"Out of memory{detail}. Allow more, or lower what needs it: dimension, num-clusters and "
        "start-factor, or batch-size; or workers."
    )


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise with the install command unless `modules`, which `extra` brings, can be imported."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise FedsenseError(
            f"{purpose} needs {' and '.join(missing)}, from the '{extra}' extra. "
            f"In a clone of fedsense, run: pip install '.[{extra}]'"
        )


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that names the nearest choice; or nothing."""
    nearest = get_close_matches(str(word).casefold(), list(choices), n=1, cutoff=0.5)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def not_a_choice(key: str, value: object, choices: Iterable[str]) -> FedsenseError:
    """Return the error for a setting whose value is none of `choices`."""
    listed = list(choices)
    return FedsenseError(
        f"'{value}' is not a value of {key}.{did_you_mean(value, listed)} Choose from: {', '.join(listed)}."
    )
