"""What the user should know of a file, such as rows that were left out or mended, and how it is said."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from common.errors import FedsenseError

NAMED_ROWS = 5
# A live stream tells of this many faults of a kind, and from then on of one in this many.
TOLD_AT_ONCE = 100
_SAID = ContextVar[list[str]]("said")
_IS_QUIET = ContextVar("is quiet", default=False)


def warn(text: str) -> None:
    """Tell the caller of something that does not stop the work."""
    _SAID.get([]).append(text)
    if not _IS_QUIET.get():
        warnings.warn(text, stacklevel=2)


@contextmanager
def noting_warnings(*, is_quiet: bool = False) -> Iterator[list[str]]:
    """Yield a list that gets each warning of the block, whatever the caller's filters do with it."""
    said: list[str] = []
    token = _SAID.set(said)
    quiet = _IS_QUIET.set(is_quiet or _IS_QUIET.get())
    try:
        yield said
    finally:
        _IS_QUIET.reset(quiet)
        _SAID.reset(token)
        _SAID.get([]).extend(said)


class EmptyTableError(FedsenseError):
    """A file holds no signal. Beside others that do, it is left out."""


@dataclass
class _Kind:
    text: str
    rows: list[int] = field(default_factory=list)
    count: int = 0
    times: int = 0  # that it was found


class Log:
    """One file's faults, by kind. `tell` hears of each as it is found, as a live stream needs."""

    def __init__(self, name: str, tell: Callable[[str], None] | None = None) -> None:
        self.name, self._tell = name, tell
        self._kinds: dict[str, _Kind] = {}
        self.damaged_rows = 0
        self.first_damage = ""

    def note(self, kind: str, rows: Iterable[int], text: str, column: str | None = None) -> None:
        """Record rows with one kind of fault. `text` describes the first."""
        if not (numbers := [int(row) for row in rows]):
            return
        found = _Kind(f"{self._place(numbers[0], column)}: {text}", numbers[:NAMED_ROWS], len(numbers))
        known = self._kinds.setdefault(kind, _Kind(found.text))
        known.count, known.times = known.count + found.count, known.times + 1
        known.rows = (known.rows + found.rows)[:NAMED_ROWS]
        if self._tell and (known.times <= TOLD_AT_ONCE or known.times % TOLD_AT_ONCE == 0):
            self._tell(_worded(found))

    def remark(self, kind: str, text: str) -> None:
        """Record a fault that has no row."""
        self._kinds.setdefault(kind, _Kind(f"{self.name}: {text}")).count += 1

    def damage(self, kind: str, rows: Sequence[int], text: str, column: str | None = None) -> None:
        """Record rows that cannot be read."""
        if len(rows):
            self.damaged_rows += len(rows)
            self.first_damage = self.first_damage or f"{self._place(rows[0], column)}: {text}"
            self.note(kind, rows, f"{text} The row is left out.", column)

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows with each kind of fault."""
        counts: Counter[str] = Counter()
        for name, kind in self._kinds.items():
            counts[name.partition(" ")[0]] += kind.count
        return dict(counts)

    def warnings(self) -> list[str]:
        """Return a sentence for each kind of fault."""
        return [_worded(kind) for kind in self._kinds.values()]

    def _place(self, row: int, column: str | None) -> str:
        return f"{self.name}, row {row}" + (f", column '{column}'" if column is not None else "")


def _worded(kind: _Kind) -> str:
    others = ", ".join(f"row {row}" for row in kind.rows[1:])
    rest = f" and {kind.count - len(kind.rows):,} more" if kind.count > len(kind.rows) else ""
    if not kind.rows and kind.count > 1:
        return f"{kind.text} Likewise {kind.count - 1:,} more."
    return kind.text + (f" Likewise {others}{rest}." if others else "")
