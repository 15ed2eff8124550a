"""Reads a table as people save it, or says what is wrong with it. It never guesses."""

from pathlib import Path

import pandas as pd

from ppmle.cli.datafile import cells
from ppmle.cli.datafile.columns import convert_columns
from ppmle.cli.datafile.dialect import DataFileError, Dialect, normalized
from ppmle.cli.datafile.table import find_table
from ppmle.text.wording import counted, listing

__all__ = ["DataFileError", "Dialect", "describe", "normalized", "read_data"]

_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_data(path: Path, dialect: Dialect | None = None) -> pd.DataFrame:
    """The table in a Parquet file, a workbook or a file of delimited text, by its suffix."""
    dialect = dialect or Dialect()
    try:
        if path.suffix.lower() in _PARQUET:
            return _read_parquet(path)
        if path.suffix.lower() in _WORKBOOKS:
            grid, delimiter = cells.read_workbook(path, dialect), None
        else:
            grid, delimiter = cells.read_text(path, dialect)
        return convert_columns(find_table(grid, dialect), dialect, delimiter)
    except DataFileError as error:
        raise DataFileError(f"{path}: {error}") from None
    except OSError as error:
        raise DataFileError(f"{path} cannot be read: {error.strerror or error}") from None


def describe(data: pd.DataFrame) -> str:
    """What was read, in a line that lets the user see that it is what they meant."""
    gaps = [f"{count} in {name}" for name, count in data.isna().sum().items() if count]
    size = f"{counted(len(data), 'row')} of {listing(data.columns, 10)}"
    return size + (f"; values missing: {listing(gaps)}" if gaps else "")


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        data = pd.read_parquet(path)
    except ValueError as error:
        raise DataFileError(f"this is no Parquet file, or a damaged one ({error})") from None
    names = [name for name in data.index.names if name is not None and name not in data]
    data = (data.reset_index(names) if names else data).reset_index(drop=True)
    data = data.rename(columns=lambda name: normalized(name) if isinstance(name, str) else name)
    return pd.DataFrame({name: _plain(column) for name, column in data.items()})


def _plain(column: pd.Series) -> pd.Series:
    """With the type and spelling that it would have from any other file."""
    match pd.api.types.infer_dtype(column):
        case "decimal":
            return column.astype(float)
        case "date":
            return pd.to_datetime(column)
        case "string":
            return column.str.normalize("NFC")
        case "categorical" if column.cat.categories.inferred_type == "string":
            levels = column.cat.categories.map(normalized).unique()
            kind = pd.CategoricalDtype(levels, column.cat.ordered)
            return column.str.normalize("NFC").astype(kind)
    return column
