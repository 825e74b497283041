"""What a table is asked for. It travels with the settings, and each device checks it again."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from common.errors import FedsenseError
from common.settings import TABLE_KEY, Settings

if TYPE_CHECKING:
    import pandas as pd

MOST_CHARACTERS, MOST_NAMES = 500, 10
NAME = r"[^\W\d]\w*"
# Whatever could be a call, or any other code, is refused before the formula's library sees it.
TERMS = re.compile(rf"(?:[ +*:()-]|[01]\b(?! *\()|{NAME}\b(?! *\())+")
Levels = dict[str, list[str]]  # of the columns that are categories


def column_key(header: str) -> str:
    """Return what a formula calls a column: 'Age (years)' is age_years."""
    return re.sub(r"\W+", "_", header.casefold()).strip("_")


@dataclass(frozen=True)
class Question:
    """`model` is a path on the server. `reading` has the settings that the user gave for the diaries."""

    formula: str
    model: str | None
    reading: dict[str, Any]

    def __post_init__(self) -> None:
        response, _, terms = self.formula.partition("~")
        if len(self.formula) > MOST_CHARACTERS or len(re.findall(NAME, terms)) > MOST_NAMES:
            raise FedsenseError(
                f"A formula has at most {MOST_CHARACTERS} characters, and {MOST_NAMES} names."
            )
        is_plain = re.fullmatch(NAME, response.strip()) and TERMS.fullmatch(terms) and "**" not in terms
        if not (is_plain and self.terms) or self.columns[0] in self.columns[1:]:
            raise FedsenseError(
                "Write the formula like 'walking_minutes ~ arm + age': one column, then ~, then other "
                "columns joined by +, : or *. It takes no functions. A category's levels are words."
            )

    @classmethod
    def of(cls, settings: Settings) -> "Question":
        try:
            return cls(**json.loads(str(settings.flat()[TABLE_KEY])))
        except (ValueError, TypeError, AttributeError):
            raise FedsenseError(f"'{TABLE_KEY}' is not a setting. Use `fedsense table`.") from None

    @cached_property
    def _parsed(self) -> Any:
        from formulaic import Formula
        from formulaic.errors import FormulaicError

        try:
            return Formula(self.formula.partition("~")[2].casefold())
        except (FormulaicError, ValueError, TypeError):
            return ()

    @cached_property
    def terms(self) -> list[tuple[str, ...]]:
        """Each term's columns. The intercept has none."""
        return [tuple(str(each) for each in term.factors if str(each) != "1") for term in self._parsed]

    @cached_property
    def columns(self) -> list[str]:
        """The response, and then the others."""
        names = dict.fromkeys(name for term in self.terms for name in term)
        return [self.formula.partition("~")[0].strip().casefold(), *names]

    def design(self, cases: "pd.DataFrame", levels: Levels) -> "pd.DataFrame":
        """Return the model matrix. A category's first level is its reference."""
        import pandas as pd

        coded = cases.assign(**{name: pd.Categorical(cases[name], own) for name, own in levels.items()})
        return pd.DataFrame(self._parsed.get_model_matrix(coded, context={}, na_action="raise"))
