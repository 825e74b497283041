"""A column's cells as numbers, with errors that name the place."""

import numpy as np
import pandas as pd

from common.arrays import Array
from common.data.recordings.dialect import MISSING
from common.data.recordings.tables import Table
from common.errors import FedsenseError


def cell_error(table: Table, row: object, column: int, problem: str) -> FedsenseError:
    """Return an error about one cell."""
    return FedsenseError(f"{table.name}, row {row}, column '{table.names[column]}': {problem}")


def as_words(cells: pd.Series) -> pd.Series:
    """Return the cells as trimmed text, with NaN for those that mean 'missing'."""
    words = cells.astype("string").str.strip()
    return words.mask(words.str.casefold().isin(MISSING))


def as_numbers(table: Table, frame: pd.DataFrame, column: int) -> Array:
    """Return a column as float64, with NaN for empty cells."""
    cells = frame[column]
    if cells.dtype.kind in "fiu":
        return cells.to_numpy(np.float64)
    words = as_words(cells)
    plain = words.str.replace("\u2212", "-")
    if table.decimal == ",":  # so a point can only be a thousands separator, which we do not guess at
        plain = plain.str.replace(".", "?").str.replace(",", ".")
    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    for row in frame.index[np.isnan(numbers) & words.notna().to_numpy()][:1]:
        mark = " with a decimal comma" if table.decimal == "," else ""
        raise cell_error(table, row, column, f"'{words[row][:40]}' is not a number{mark}.")
    return numbers
