"""Turns columns of text into numbers, truth values or words."""

import pandas as pd

from ppmle.cli.datafile.dialect import DataFileError, Dialect
from ppmle.wording import suggestion

_MOST_CATEGORIES = 200
_SPACES = " '’\u00a0\u202f"
_MARKS = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
# A number, perhaps dressed as money, a percentage, a limit or an accountant's negative.
_DRESSED = rf"[-+−(<>=≤≥~$€£¥' ]*[.,]?\d[\d.,{_SPACES}]*(?:[eEdD][-+−]?\d+)?[-)%*$€£¥{_SPACES}]*"
_INFINITY = r"[-+−]?(?i:inf|infinity)"
_INTEGER = r"-?\d{1,18}"
# How the cells module writes a number that a workbook stores, whatever the user's locale.
_STORED = r"-?\d\.\d{17}e[-+]\d+"


def looks_numeric(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(f"(?:{_DRESSED}|{_INFINITY})")


def typed(table: pd.DataFrame, dialect: Dialect, delimiter: str | None) -> pd.DataFrame:
    """The table with the types that ``pandas.read_csv`` gives to a clean file."""
    for name in dialect.text:
        if name not in table:
            raise DataFileError(f"--text: there is no column {name!r}. {suggestion(name, table)}")
    present = {name: cells[~cells.isin(dialect.missing_numbers)] for name, cells in table.items()}
    numeric = {
        name: cells
        for name, cells in present.items()
        if name not in dialect.text and _is_numeric(cells)
    }
    mark = dialect.decimal or _decimal_mark(numeric, delimiter)
    columns = {
        name: _coded(_numbers(numeric[name], mark), dialect)
        if name in numeric
        else _words(cells, dialect)
        for name, cells in table.items()
    }
    return pd.DataFrame(columns, table.index).reset_index(drop=True)


def _is_numeric(cells: pd.Series) -> bool:
    """Whether it is mostly numbers. Then a word among them is a mistake, not a category."""
    is_date = cells.str.fullmatch(r"\d{1,4}\.\d\d?\.\d{1,4}")
    if cells.str.fullmatch(r"\d{19,}").any() and cells.str.isdigit().all():
        return False  # Identifiers, which would merge as floats.
    return 2 * (looks_numeric(cells) & ~is_date).sum() >= len(cells)


def _is_number(cells: pd.Series, mark: str) -> pd.Series:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_SPACES}]\d{{3}})+"
    digits = rf"(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+−]?\d+)?"
    return cells.str.fullmatch(rf"(?:[-+−]?{digits}|{_INFINITY}|{_STORED})")


def _decimal_mark(columns: dict[str, pd.Series], delimiter: str | None) -> str:
    """The mark that the cells show. 1,234 and 1.234 show nothing: either can be a thousand."""
    shown: dict[str, pd.Series] = {}
    doubtful: dict[str, pd.Series] = {}
    for cells in columns.values():
        valid = {mark: _is_number(cells, mark) for mark in _MARKS}
        for mark, other in _OTHER.items():
            if not (only := cells[valid[mark] & ~valid[other]]).empty:
                shown.setdefault(mark, only)
            either = cells[valid[mark] & valid[other] & cells.str.contains(mark, regex=False)]
            if not (either := either[~either.str.fullmatch(_STORED)]).empty:
                doubtful.setdefault(mark, either)
    if len(shown) == 2:
        raise DataFileError(
            f"{_cite(shown['.'])} has a decimal point, but {_cite(shown[','])} has a decimal "
            "comma. Use one of them throughout, or keep a column as words with --text."
        )
    # Files with semicolons come from places where a point marks thousands.
    open_to_doubt = doubtful.get(",", doubtful.get(".") if delimiter == ";" else None)
    if not shown and open_to_doubt is not None:
        raise DataFileError(
            f"{_cite(open_to_doubt)} could have a decimal mark or a thousands mark. Say which is "
            "the decimal mark, with --decimal . or --decimal ,"
        )
    return next(iter(shown), ".")


def _numbers(cells: pd.Series, mark: str) -> pd.Series:
    if not (wrong := cells[~_is_number(cells, mark)]).empty:
        raise DataFileError(
            f"{_cite(wrong)} is no plain number with a decimal {_MARKS[mark]}, in a column of "
            f"numbers. Mend it, or pass --missing {wrong.iloc[0]!r} if it marks a missing value, "
            f"or --text {cells.name!r} to keep the column as words."
        )
    plain = cells.str.replace(f"[{_OTHER[mark]}{_SPACES}]|^[+]", "", regex=True)
    plain = plain.str.replace(mark, ".").str.replace("−", "-")
    plain = plain.mask(cells.str.fullmatch(_STORED), cells)
    is_whole = len(plain) > 0 and plain.str.fullmatch(_INTEGER).all()
    kind = "int64" if is_whole else "float64"
    return plain.astype(f"{kind}[pyarrow]").astype(kind)


def _coded(numbers: pd.Series, dialect: Dialect) -> pd.Series:
    """Without the codes for missing values, however they are spelled: -999 is also -999.0."""
    codes = pd.to_numeric(pd.Series(list(dialect.missing), dtype=object), errors="coerce")
    return numbers[~numbers.isin(codes.dropna())]


def _words(cells: pd.Series, dialect: Dialect) -> pd.Series:
    if cells.name in dialect.text:
        return cells[~cells.isin(["", *dialect.missing])]
    words = cells[~cells.isin(dialect.missing_words)]
    if words.str.lower().isin(["true", "false"]).all():
        return words.str.lower().eq("true").astype(bool)
    _require_one_spelling(words.drop_duplicates())
    return words


def _require_one_spelling(levels: pd.Series) -> None:
    """A category that is typed in two ways would count as two."""
    if len(levels) > _MOST_CATEGORIES:
        return
    plain = levels.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if (is_repeat := plain.duplicated()).any():
        first, second = levels[plain == plain[is_repeat].iloc[0]], levels[is_repeat]
        raise DataFileError(
            f"{_cite(second)} looks like another spelling of {first.iloc[0]!r}. Spell them alike, "
            f"or pass --text {levels.name!r} if they do differ."
        )


def _cite(cells: pd.Series) -> str:
    return f"{cells.iloc[0]!r} (column {cells.name}, line {cells.index[0]})"
