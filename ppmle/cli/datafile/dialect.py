"""What the user can say about a data file, where the file does not show it."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from ppmle.errors import PpmleError

# In a column of words, only these are missing: "None" and "-" may well be categories.
_ALWAYS_MISSING = ("", "NA", "NaN", "#N/A", "<NA>", "NULL")
_MISSING_NUMBERS = ("N/A", "n/a", "na", "nan", "NAN", "null", "None", ".", "\\N")


class DataFileError(PpmleError):
    """A data file cannot be read, or can be read in more than one way."""


def cite(cells: pd.Series) -> str:
    """The first of these cells, and where it is."""
    return f"{cells.iloc[0]!r} (column {cells.name}, line {cells.index[0]})"


def normalized(text: str) -> str:
    """An accented letter as one character. Some systems store the letter and then its accent."""
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True)
class Dialect:
    """Each field is the command-line option of that name. None leaves it to the file."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    sheet: str | None = None
    missing: Collection[str] = ()
    text: Collection[str] = ()
    date_order: str | None = None

    @property
    def missing_words(self) -> list[str]:
        return [*_ALWAYS_MISSING, *self.missing]

    @property
    def missing_numbers(self) -> list[str]:
        return [*self.missing_words, *_MISSING_NUMBERS]
