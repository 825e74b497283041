"""A column's cells as numbers or as words."""

import numpy as np
import pandas as pd

from common.arrays import Array
from fedsense.recordings.table.dialect import MISSING

# The level of silence in decibels, for one.
INFINITE = frozenset(sign + word for sign in ("", "+", "-", "\u2212") for word in ("∞", "inf", "infinity"))


def as_words(cells: pd.Series) -> pd.Series:
    """Return the cells as trimmed text, with NaN for those that mean 'missing'."""
    words = cells.astype("string").str.strip()
    return words.mask(words.str.lower().isin(MISSING))


def as_numbers(cells: pd.Series, decimal: str) -> tuple[Array, Array]:
    """Return a column as float64, with NaN for empty and infinite cells, and mark those that are garbled."""
    if cells.dtype.kind in "fiub":
        numbers, is_garbled = cells.to_numpy(np.float64, na_value=np.nan), np.zeros(len(cells), bool)
    else:
        words = as_words(cells)
        plain = words.str.replace("\u2212", "-")
        if decimal == ",":  # so a point can only be a thousands separator, which we do not guess at
            plain = plain.str.replace(".", "?").str.replace(",", ".")
        numbers = pd.to_numeric(plain, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        is_garbled = np.isnan(numbers) & (words.notna() & ~words.str.casefold().isin(INFINITE)).to_numpy()
    is_infinite = np.isinf(numbers)
    return (np.where(is_infinite, np.nan, numbers) if is_infinite.any() else numbers), is_garbled


def not_a_number(cell: object, decimal: str) -> str:
    """Say what is wrong with a garbled cell."""
    return f"'{str(cell).strip()[:40]}' is not a number{' with a decimal comma' if decimal == ',' else ''}."
