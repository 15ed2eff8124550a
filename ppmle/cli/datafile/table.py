"""Finds the table among the cells: its header, and the rows that are observations."""

import pandas as pd

from ppmle.cli.datafile.cells import as_labels
from ppmle.cli.datafile.columns import looks_numeric
from ppmle.cli.datafile.dialect import DataFileError, Dialect
from ppmle.text.wording import counted, listing

_HEADER_WITHIN = 50
_TOTAL = r"(?i)(?:grand |sub-?)?(?:totals?|sum|mean|average|gesamt|summe):?"
_OTHER_HEADER = "If the header is on another line, name that with --header-line."


def find_table(grid: pd.DataFrame, dialect: Dialect) -> pd.DataFrame:
    """The cells under the header, with its names, without the rows and columns of spacing."""
    cells = grid[grid.fillna("").ne("").any(axis=1)]
    if cells.empty:
        raise DataFileError("the file is empty.")
    line = dialect.header_line or _header_line(cells.head(_HEADER_WITHIN), dialect)
    if line not in cells.index:
        raise DataFileError(f"--header-line names line {line}, which holds nothing.")
    header, body = cells.loc[line], cells[cells.index > line]
    if body.empty:
        raise DataFileError(f"there are no rows under the header on line {line}.")
    _require_equal_widths(header, body)
    header, body = header.fillna(""), body.fillna("")
    used = header.ne("") | body.ne("").any()
    table = body.loc[:, used].set_axis(_names(as_labels(header[used]), line), axis=1)
    _require_observations(table)
    return _with_empty_cells(table, grid.index[grid.index > line])


def _with_empty_cells(table: pd.DataFrame, lines: pd.Index) -> pd.DataFrame:
    """In a table of one column, an empty line before the last value is an empty cell."""
    if table.shape[1] > 1:
        return table
    lines = lines[lines <= table.index[-1]]
    if len(table) > 2 and table.index.equals(lines[1::2]):
        raise DataFileError(
            f"every other line is empty, from line {lines[0]} on. Remove the empty lines, or "
            "write NA in them if they are missing values."
        )
    return table.reindex(lines, fill_value="")


def _header_line(cells: pd.DataFrame, dialect: Dialect) -> int:
    """The first line that is as full as the line with the most words. A title is less full."""
    widths = cells.notna().sum(axis=1)
    is_too_wide = widths > widths.tail(len(cells) // 2 + 1).max()
    is_remark = cells[0].str.startswith("# ") | is_too_wide
    candidates = (cells if is_remark.all() else cells[~is_remark]).fillna("")
    filled = candidates.ne("")
    words = ~candidates.isin(dialect.missing_numbers) & ~candidates.apply(looks_numeric)
    # An index that was saved with the table has no name.
    fullness = filled.sum(axis=1) + (~filled[0] & filled[0].any())
    line = (fullness >= filled.sum(axis=1)[words.sum(axis=1).idxmax()]).idxmax()
    if filled.any().sum() == 1:
        line = _below_titles(candidates.loc[line:, filled.any().idxmax()], dialect)
    if not words.loc[line].any():
        raise DataFileError(
            f"line {line} holds numbers where the columns' names belong. Add a header, or name "
            "the line that holds it with --header-line."
        )
    return int(line)


def _below_titles(column: pd.Series, dialect: Dialect) -> int:
    """The header's line over a lone column of numbers, where only a gap sets a title apart."""
    is_value = looks_numeric(column) | column.isin(dialect.missing_numbers)
    above = column.index[: is_value.argmax() if 2 * is_value.sum() >= len(column) else 0]
    return next((line for line in above[::-1] if line - 1 not in above), column.index[0])


def _require_equal_widths(header: pd.Series, body: pd.DataFrame) -> None:
    named = header.fillna("").ne("")
    is_short = body[named[named].index[-1]].isna()
    is_long = body.loc[:, header.isna()].fillna("").ne("").any(axis=1)
    if (wrong := is_short | is_long).any():
        line = wrong.idxmax()
        raise DataFileError(
            f"line {line} has {counted(body.loc[line].count(), 'cell')}, but the header on line "
            f"{header.name} has {header.count()}. Mend or remove it: a cell that holds the "
            f"delimiter, such as a decimal comma, needs quotes. {_OTHER_HEADER}"
        )


def _names(header: pd.Series, line: int) -> list[str]:
    if header.iloc[1:].eq("").any():
        position = header.iloc[1:].eq("").idxmax() + 1
        raise DataFileError(
            f"column {position} holds values but has no name on line {line}. {_OTHER_HEADER}"
        )
    if repeated := list(header[header.duplicated()].unique()):
        raise DataFileError(f"the header on line {line} repeats {listing(map(repr, repeated))}.")
    return [name.removeprefix("# ") or "Unnamed: 0" for name in header]


def _require_observations(table: pd.DataFrame) -> None:
    """Refuse the rows that people add to a table, which would count as data."""
    repeats = table.eq(list(table.columns)).iloc[:, -table.shape[1] + 1 :].all(axis=1)
    if repeats.any():
        raise DataFileError(f"line {repeats.idxmax()} repeats the header. Remove it.")
    last = table.iloc[-1]
    label = last[last.ne("")].head(1)
    is_unique = table[label.index[0]].eq(label.iloc[0]).sum() == 1
    is_note = table.shape[1] > 1 and last.ne("").sum() == 1 and " " in label.iloc[0]
    if is_unique and (is_note or label.str.fullmatch(_TOTAL).any()):
        raise DataFileError(
            f"line {last.name} ({label.iloc[0]!r}) looks like a total or a note, not an "
            "observation. Remove it, or move it up if it is one."
        )
