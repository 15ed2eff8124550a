"""Splits a file of text or a workbook into cells of text, whatever they mean.

The cells are indexed by line, from 1, and hold NaN past the end of a short line.
"""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import batched, islice
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ppmle.cli.datafile.dialect import DataFileError, Dialect, normalized
from ppmle.text.wording import choices, listing

# The row and the column of a workbook's cell, from 0.
type Position = tuple[int, int]

# In order of preference, because commas also occur inside numbers and names.
_DELIMITERS = "\t;|,"
_SAMPLED_LINES = 200
_ROWS_AT_ONCE = 20_000
# A workbook's numbers become text of this form, whose point cannot be taken for a thousands mark.
WORKBOOK_NUMBER = r"-?\d\.\d{17}e[-+]\d+"
_TEXT = pd.StringDtype("pyarrow", na_value=float("nan"))


def read_text(path: Path, dialect: Dialect) -> tuple[pd.DataFrame, str]:
    """The cells, and the delimiter that was used."""
    try:
        text = normalized(path.read_text(dialect.encoding))
        if "\0" in text:  # They are valid UTF-8, but no table has them.
            raise UnicodeError("it holds null bytes")
    except LookupError:
        raise DataFileError(f"there is no encoding {dialect.encoding!r}.") from None
    except UnicodeError as error:
        raise DataFileError(
            f"this is not text in the expected encoding ({error}). Save it as UTF-8, or name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    delimiter = dialect.delimiter or _delimiter(text)
    batches = batched(_records(text, delimiter), _ROWS_AT_ONCE)
    parts = [_frame(dict(batch)) for batch in batches]
    return pd.concat(parts) if parts else pd.DataFrame(), delimiter


def read_workbook(path: Path, dialect: Dialect) -> pd.DataFrame:
    try:
        with CalamineWorkbook.from_path(path) as book:
            name = _sheet_name(book, dialect.sheet)
            shows_merges = path.suffix.lower() != ".ods"  # Calamine cannot read those of ODS.
            sheet = book.get_sheet_by_name(name, load_merged_cells=shows_merges)
            rows = sheet.to_python(skip_empty_area=False)
            _repeat_merged_cells(rows, sheet.merged_cell_ranges if shows_merges else [])
    except CalamineError as error:
        raise DataFileError(f"this is no workbook, or a damaged one ({error}).") from None
    return _frame({line: list(map(_as_text, row)) for line, row in enumerate(rows, 1)})


def as_labels(cells: pd.Series) -> pd.Series:
    """A workbook's numbers to the 15 digits that it shows, for use as names or categories."""
    stored = cells[cells.str.fullmatch(WORKBOOK_NUMBER)]
    return cells.mask(cells.index.isin(stored.index), stored.map(lambda s: f"{float(s):.15g}"))


def _repeat_merged_cells(rows: list[list[Any]], ranges: list[tuple[Position, Position]]) -> None:
    """A cell that is merged down several rows belongs to each, but is stored only in the first."""
    own = [{type(cell) for cell in row if cell != ""} for row in rows] if ranges else []
    for (top, left), (bottom, _) in ranges:
        is_note = set().union(*own[top + 1 : bottom + 1]) == {str}
        for line, row in enumerate(rows[top + 1 : bottom + 1], top + 2):
            # A row with nothing of its own only makes the one above it taller.
            if left < len(row) and own[line - 1]:
                row[left] = rows[top][left]
                if is_note and type(row[left]) in (int, float):
                    raise DataFileError(
                        f"line {line} has only text of its own beside the merged number "
                        f"{row[left]:g}, so it may continue the row above. Unmerge the cells."
                    )


def _frame(rows: dict[int, list[str]]) -> pd.DataFrame:
    width = max([1, *map(len, rows.values())])
    lines = (row or [""] for row in rows.values())  # An empty line is one empty cell.
    padded = [[*line, *[None] * (width - len(line))] for line in lines]
    cells = pd.DataFrame(padded, list(rows), dtype=_TEXT)
    return cells.apply(lambda column: column.str.strip())


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for record in reader:
            yield line, record
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataFileError(f"the quotes on line {line} do not pair up ({error}).") from None


def _delimiter(text: str) -> str:
    """The one that splits the most lines into the same number of cells."""
    lines = list(islice(io.StringIO(text[: csv.field_size_limit()]), _SAMPLED_LINES))

    def agreement(delimiter: str) -> int:
        records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        widths = Counter(len(record) for record in records if len(record) > 1)
        return max(widths.values(), default=0)

    best = max(_DELIMITERS, key=agreement)
    # A single column can hold decimal commas, but then its name has no comma.
    first, *rest = [line for line in lines if line.strip()] or [""]
    is_one_column = best not in first and not any(_has_letters(line) for line in rest)
    return _DELIMITERS[0] if best == "," and is_one_column else best


def _has_letters(line: str) -> bool:
    return line.strip() != "NA" and any(c.isalpha() and c not in "eE" for c in line)


def _sheet_name(book: CalamineWorkbook, wanted: str | None) -> str:
    if wanted is not None:
        names = {normalized(name): name for name in book.sheet_names}
        if normalized(wanted) not in names:
            raise DataFileError(f"there is no sheet {wanted!r}. {choices(names)}")
        return names[normalized(wanted)]
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in visible)
    filled = [sheet.name for sheet in sheets if sheet.height]
    if len(filled) > 1:
        raise DataFileError(
            f"the sheets {listing(map(repr, filled))} all hold data. Choose one with --sheet."
        )
    return (filled or book.sheet_names)[0]


def _as_text(cell: object) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**63 / 10 else f"{cell:.17e}"
    return normalized(str(cell))
