"""A serial monitor's capture, such as '09:00:01.123 -> ax:0.00 ay:0.30', as the lines of a table."""

import re
from collections import Counter
from dataclasses import dataclass

from fedsense.recordings.table.dialect import NUMBER, TAIL_ROWS

STAMP = re.compile(r"\[?(\d\d?:\d\d:\d\d[.:]\d+)(?:\] ?| ?-?> ?)")
PAIR = re.compile(
    r"([A-Za-z][\w.]*)(?: ?[(\[][^)\]]*[)\]])? *[:=] *([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?|nan)(?![\d:.-])"
)
BETWEEN = re.compile(r"[\s,;|]+")


@dataclass(frozen=True)
class SerialForm:
    """`names` label each line's values. Without them a line has `width` bare numbers."""

    is_stamped: bool
    names: tuple[str, ...]
    width: int

    @classmethod
    def of(cls, lines: list[str]) -> "SerialForm | None":
        """Return the form that most of the last lines have, if they are a capture."""
        tail = [line for line in lines if re.search(r"\d", line)][-TAIL_ROWS:]
        if not any(STAMP.match(line) or PAIR.search(line) for line in tail[-3:]):
            return None
        form, count = Counter(cls._parsed(line)[0] for line in tail).most_common(1)[0]
        return form if 2 * count > len(tail) and form.width and (form.is_stamped or form.names[1:]) else None

    @classmethod
    def _parsed(cls, line: str) -> tuple["SerialForm", list[str]]:
        stamp = STAMP.match(line)
        body = line[stamp.end() :] if stamp else line
        pairs = PAIR.findall(body)
        cells = [value for _, value in pairs] or [cell for cell in BETWEEN.split(body) if cell]
        form = cls(bool(stamp), tuple(name for name, _ in pairs), len(cells))
        return form, [stamp[1], *cells] if stamp else cells

    @property
    def header(self) -> list[str]:
        return ["time"] * self.is_stamped + list(self.names) if self.names else []

    def rewritten(self, text: str, *, is_head: bool = False) -> str:
        """Return each line as a row. A message is an empty one, and a torn line stays, to be reported."""
        lines = text.split("\n")
        for at, line in enumerate(lines):
            form, cells = self._parsed(line)
            numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
            if form == self and numbers:
                lines[at] = ",".join(cells)
            elif form == self and is_head and not re.search(r"\.\.|[:!]", "".join(cells[1:])):
                lines[at] = ",".join(["time", *cells[1:]])
            else:
                is_torn = set(form.names) & set(self.names) if self.names else 2 * numbers > form.width
                lines[at] = (
                    ",".join(["?!"] * (self.width + self.is_stamped)) if is_torn and not is_head else ""
                )
        return "\n".join(lines)
