"""What the user can say about a data file, where the file does not show it."""

from collections.abc import Collection
from dataclasses import dataclass

from ppmle.errors import PpmleError

# In a column of words, only these are missing: "None" and "-" may well be categories.
ALWAYS_MISSING = ("", "NA", "NaN", "#N/A", "<NA>", "NULL")
_MISSING_NUMBERS = ("N/A", "n/a", "na", "nan", "NAN", "null", "None", ".", "\\N")


class DataFileError(PpmleError):
    """A data file cannot be read, or can be read in more than one way."""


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

    @property
    def missing_words(self) -> list[str]:
        return [*ALWAYS_MISSING, *self.missing]

    @property
    def missing_numbers(self) -> list[str]:
        return [*self.missing_words, *_MISSING_NUMBERS]
