"""The page's template, and tables that become a card for each row where they would not fit.

No table scrolls sideways, so no number is ever cut at an edge.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from ppmle.text.numbers import Number
from ppmle.text.table import Table

# In em, the widths for which the style sheet has a rule. No table in a report needs more.
WIDTHS = (14, 18, 22, 26, 30, 36, 42, 48, 56, 64, 80, 120)
# In em, with room for a wide font: a character, and the padding of a cell.
_CHARACTER, _PADDING = 0.62, 1.0
_LONG_WORD = 20  # A word of text that is longer than this may be broken.
_PROSE = 14  # Text of several words gets at least so many characters to a line.


class Cell(NamedTuple):
    """``pieces`` are those of a number that must each stay on one line, or else the text."""

    heading: str
    pieces: Sequence[str]
    kind: str


class Grid(NamedTuple):
    """A table's cells, and the width below which it is shown as cards."""

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    width: int


def grid_of(table: Table) -> Grid:
    def cells(row: Sequence[str]) -> list[Cell]:
        return list(map(_cell, table.header, row, table.is_numeric))

    header, rows = cells(table.header), list(map(cells, table.body_rows))
    columns = zip(table.header, *table.body_rows, strict=True)
    needed = sum(_PADDING + _CHARACTER * max(map(_least_length, column)) for column in columns)
    return Grid(header, rows, next((width for width in WIDTHS if width >= needed), WIDTHS[-1]))


@cache
def template() -> Any:
    import jinja2  # Imported here to keep the import of the package quick.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals |= {"grid_of": grid_of, "widths": WIDTHS}
    return environment.get_template("page.html")


def _cell(heading: str, text: str, is_numeric: bool) -> Cell:
    if isinstance(text, Number):
        return Cell(heading, _pieces(text), "number")
    is_long = any(len(word) > _LONG_WORD for word in text.split())
    kind = ("right" if is_numeric else "text") + " long" * is_long
    return Cell(heading, [text], kind + " prose" * (len(text) > _LONG_WORD))


def _pieces(number: str) -> list[str]:
    """An estimate, and its interval or error."""
    first, bracket, rest = number.partition(" (")
    return [first, f"({rest}"] if bracket else [first]


def _least_length(text: str) -> int:
    if isinstance(text, Number):
        return max(map(len, _pieces(text)))
    longest = max(map(len, text.split()), default=0)
    return _PROSE if longest > _LONG_WORD else max(longest, min(len(text) // 2, _PROSE))
