"""Numbering labels."""

import re
from collections.abc import Iterable

from common import limits
from common.device_data import UNLABELLED
from common.errors import FedsenseError
from common.names import fold, label_key
from fedsense.recordings.table.dialect import MISSING

NO_LABEL = MISSING - {"none"}  # 'none' is a common name for the idle class


def label_name(label: object) -> str | None:
    """Return a label as a class's name, or None for a blank."""
    # A column of whole numbers with blanks is often saved as 1.0, 2.0.
    name = re.sub(r"^(-?\d+)[.,]0+$", r"\1", str(label).strip())
    return None if label is None or fold(name) in NO_LABEL else name


def mapped(name: str | None, label_map: Iterable[tuple[str, str]]) -> str | None:
    """Return what `label-map` makes of a name."""
    return name and next((new or None for old, new in label_map if label_key(old) == label_key(name)), name)


class LabelBook:
    """Numbers the labels of some files, after a model's `known` ones.

    Spellings that differ only in case, spacing or punctuation are one label. `spellings` has each that was
    seen, with the class that it became.
    """

    def __init__(self, label_map: Iterable[tuple[str, str]] = (), known: Iterable[str] = ()) -> None:
        self.names, self.spellings = list(known), dict[str, str | None]()
        self._map = tuple(label_map)
        self._exact = {fold(name): number for number, name in enumerate(self.names)}
        self._numbers = {label_key(name): number for number, name in enumerate(self.names)}

    def number(self, label: object) -> int:
        """Return a label's index in `names`, or UNLABELLED for a blank and for one that is dropped."""
        if (spelling := label_name(label)) is None:
            return UNLABELLED
        if len(spelling) > limits.MAX_NAME_LENGTH:
            raise FedsenseError(f"a label is over {limits.MAX_NAME_LENGTH} characters, the limit.")
        if (name := mapped(spelling, self._map)) is None:
            self.spellings[spelling] = None
            return UNLABELLED
        self.spellings[spelling] = self.names[number := self._number(name)]
        return number

    def adopt(self, other: "LabelBook") -> list[int]:
        """Take in another book's labels, and return their numbers here."""
        self.spellings |= {
            word: name and self.names[self._number(name)] for word, name in other.spellings.items()
        }
        return [self._number(name) for name in other.names]

    def _number(self, name: str) -> int:
        if label_key(name) not in self._numbers:
            if len(self.names) == limits.MAX_CLASSES:
                raise FedsenseError(
                    f"'{name}' is one label too many: the limit is {limits.MAX_CLASSES} classes."
                )
            self._numbers[label_key(name)] = len(self.names)
            self.names.append(name)
        return self._exact.get(fold(name), self._numbers[label_key(name)])
