"""Turns columns of text into dates, in the order of day and month that the file shows."""

from collections.abc import Mapping

import pandas as pd

from ppmle.cli.datafile.dialect import DataFileError, cite

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:\d{4}|\d\d)"
_IN_DIGITS = r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)"
# Identifiers such as 1001-01-02 are no dates. Databases write the year 9999 for "no end".
_YEAR_FIRST = r"(1[5-9]\d\d|2\d{3}|9999)[-/.](\d\d?)[-/.](\d\d?)"
_ZONE = r"z|utc|[-+]\d\d(?::?\d\d)?"
_TIME = rf"(?:[t:]|,? +)\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:{_ZONE})?"
_DATE = (
    rf"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:{_YEAR_FIRST}|{_IN_DIGITS}"
    rf"|{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}|{_MONTH}[- ]{_DAY},?[- ]{_YEAR}"
    rf"|\d{{4}}[- ]{_MONTH}[- ]{_DAY})(?:{_TIME})?"
)
# Each order of three numbers, rewritten in the one that pandas reads quickly.
_AS_YEAR_MONTH_DAY = {"dmy": r"\3-\2-\1", "mdy": r"\3-\1-\2", "ymd": r"\1-\2-\3"}
_FIRST_OF_LAST_CENTURY = 69  # As in POSIX, the years 69 to 99 are those of the twentieth century.


def looks_like_dates(cells: pd.Series) -> bool:
    """Whether it is mostly dates. Then anything else among them is a mistake."""
    is_date = cells.str.fullmatch(_DATE)
    if 2 * is_date.sum() < max(len(cells), 1):
        return False
    first = cells[is_date].head(100)
    return any(2 * _parsed(first, order).count() >= len(first) for order in _AS_YEAR_MONTH_DAY)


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
    return {name: _in_its_century(cells, best[name]) for name, cells in columns.items()}


def _count(reading: Mapping[str, pd.Series]) -> int:
    return sum(column.count() for column in reading.values())


def _possible_orders(columns: Mapping[str, pd.Series]) -> list[str]:
    """Only with hyphens is a year of two digits commonly written first."""
    is_short = any(cells.str.match(r"\d\d-\d\d-\d\d\b").any() for cells in columns.values())
    return ["dmy", "mdy", "ymd"] if is_short else ["dmy", "mdy"]


def _parsed(cells: pd.Series, order: str) -> pd.Series:
    """NaT for what is no date in this order."""
    text = cells.where(cells.str.fullmatch(_DATE))
    text = text.str.replace(rf"\b{_IN_DIGITS}\b", _AS_YEAR_MONTH_DAY[order], regex=True)
    text = text.str.replace(r"(^| )(\d\d-\d+-\d+)", r"\g<1>20\2", regex=True)
    text = text.str.replace(r"^([^:]*[A-Za-z]{3}-?\d+):(\d\d:)", r"\1 \2", regex=True)  # SAS
    # pandas would quietly take a month above 12 for the day, or a lone digit for the year.
    no_date = r"(?:^| )(?:\d{4}[-/.](?:1[3-9]|[2-9]\d)[-/.]|\d-\d+-|\d+-\d+-\d{4})"
    text = text.mask(text.str.contains(no_date, na=False))
    zones = text.dropna().str.extract(rf"(?i):\d\d.*?({_ZONE})$")[0]
    if zones.notna().any():
        text = text.mask(zones.isna().reindex(text.index, fill_value=True))
    return pd.to_datetime(text, errors="coerce", format="mixed", utc=zones.nunique() > 1)


def _in_its_century(cells: pd.Series, read: pd.Series) -> pd.Series:
    """Years of two digits are open to doubt if they are still to come."""
    is_open = ~cells.str.contains(r"\d{4}") & (read.dt.year > pd.Timestamp.now().year)
    is_past = is_open & (read.dt.year % 100 >= _FIRST_OF_LAST_CENTURY)
    read[is_past] -= pd.DateOffset(years=100)
    is_open &= ~is_past
    if is_open.any():
        raise DataFileError(
            f"{cite(cells[is_open])} does not show its century. Write years with four digits, or "
            f"pass --text {cells.name!r} to keep the column as words."
        )
    return read
