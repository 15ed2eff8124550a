"""Turns columns of text into dates, in the order of day and month that the file shows."""

from collections.abc import Mapping

import pandas as pd

from ppmle.cli.datafile.dialect import DataFileError, cite

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
_IN_DIGITS = r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)"
_ZONE = r"z|utc|[-+]\d\d(?::?\d\d)?"
_TIME = rf"(?:t|,? +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:{_ZONE})?"
_DATE = (
    rf"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_IN_DIGITS}"
    rf"|{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}|{_MONTH}[- ]{_DAY},?[- ]{_YEAR}"
    rf"|\d{{4}}[- ]{_MONTH}[- ]{_DAY})(?:{_TIME})?"
)
# Each order of three numbers, rewritten in the one that pandas reads.
_AS_MONTH_DAY_YEAR = {"dmy": r"\2/\1/\3", "mdy": r"\1/\2/\3", "ymd": r"\2/\3/\1"}


def looks_dated(cells: pd.Series) -> bool:
    """Whether it is mostly dates. Then anything else among them is a mistake."""
    is_date = cells.str.fullmatch(_DATE)
    if 2 * is_date.sum() < max(len(cells), 1):
        return False
    first = cells[is_date].head(100)
    return any(2 * _parsed(first, order).count() >= len(first) for order in _AS_MONTH_DAY_YEAR)


def dates(columns: Mapping[str, pd.Series], order: str | None) -> dict[str, pd.Series]:
    """One date that can be read in only one order settles it for the whole file."""
    orders = [order] if order else _possible_orders(columns)
    readings = [{name: _parsed(cells, each) for name, cells in columns.items()} for each in orders]
    readings.sort(key=_count, reverse=True)
    best = readings[0]
    for name, cells in columns.items():
        if not (wrong := cells[best[name].isna()]).empty:
            raise DataFileError(
                f"{cite(wrong)} is no date like the others in the file. Mend it, or pass --missing "
                f"{wrong.iloc[0]!r} if it marks a missing value, or --text {name!r} to keep the "
                "column as words."
            )
        for other in (reading for reading in readings if _count(reading) == _count(best)):
            if not (doubtful := cells[other[name] != best[name]]).empty:
                raise DataFileError(
                    f"{cite(doubtful)} does not show which number is the day and which the month, "
                    f"and no other date settles it. Pass --date-order {' or '.join(orders)}, or "
                    f"--text {name!r} to keep the column as words."
                )
        _require_century(cells, best[name])
    return best


def _count(reading: Mapping[str, pd.Series]) -> int:
    return sum(column.count() for column in reading.values())


def _possible_orders(columns: Mapping[str, pd.Series]) -> list[str]:
    """Only with hyphens is a year of two digits commonly written first."""
    is_short = any(cells.str.match(r"\d\d-\d\d-\d\d\b").any() for cells in columns.values())
    return ["dmy", "mdy", "ymd"] if is_short else ["dmy", "mdy"]


def _parsed(cells: pd.Series, order: str) -> pd.Series:
    """NaT for what is no date in this order."""
    text = cells.where(cells.str.fullmatch(_DATE))
    text = text.str.replace(rf"\b{_IN_DIGITS}\b", _AS_MONTH_DAY_YEAR[order], regex=True)
    # pandas would quietly take a month above 12 for the day.
    text = text.mask(text.str.contains(r"(?:^| )(?:1[3-9]|[2-9]\d)/\d+/", na=False))
    zones = text.dropna().str.extract(rf"(?i):\d\d.*?({_ZONE})$")[0]
    if zones.notna().any():
        text = text.mask(zones.isna().reindex(text.index, fill_value=True))
    return pd.to_datetime(text, errors="coerce", format="mixed", utc=zones.nunique() > 1)


def _require_century(cells: pd.Series, read: pd.Series) -> None:
    """A year of two digits is taken for the nearest. If that is still to come, it may be wrong."""
    is_open = ~cells.str.contains(r"\d{4}") & (read.dt.year > pd.Timestamp.now().year)
    if is_open.any():
        raise DataFileError(
            f"{cite(cells[is_open])} does not show its century. Write years with four digits, or "
            f"pass --text {cells.name!r} to keep the column as words."
        )
