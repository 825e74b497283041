"""Numbering labels."""

import re

from common import limits
from common.device_data import UNLABELLED
from common.errors import FedsenseError
from common.names import fold
from fedsense.recordings.table.dialect import MISSING

NO_LABEL = MISSING - {"none"}  # 'none' is a common name for the idle class


def label_name(label: object) -> str | None:
    """Return a label as a class's name, or None for a blank."""
    # A column of whole numbers with blanks is often saved as 1.0, 2.0.
    name = re.sub(r"^(-?\d+)[.,]0+$", r"\1", str(label).strip())
    return None if label is None or fold(name) in NO_LABEL else name


class LabelBook:
    """Numbers the labels of some files. Spellings that differ only in case or spaces are one label."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._numbers: dict[str, int] = {}

    def number(self, label: object) -> int:
        """Return a label's index in `names`, or UNLABELLED for a blank."""
        if (name := label_name(label)) is None:
            return UNLABELLED
        if fold(name) not in self._numbers:
            if len(name) > limits.MAX_NAME_LENGTH:
                raise FedsenseError(f"a label is over {limits.MAX_NAME_LENGTH} characters, the limit.")
            if len(self.names) == limits.MAX_CLASSES:
                raise FedsenseError(
                    f"'{name}' is one label too many: the limit is {limits.MAX_CLASSES} classes."
                )
            self._numbers[fold(name)] = len(self.names)
            self.names.append(name)
        return self._numbers[fold(name)]
