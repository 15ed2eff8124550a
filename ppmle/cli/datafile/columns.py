"""Turns columns of text into numbers, dates, truth values or words."""

import re

import pandas as pd

from ppmle.cli.datafile.cells import WORKBOOK_NUMBER, as_labels
from ppmle.cli.datafile.dates import dates, looks_like_dates
from ppmle.cli.datafile.dialect import DataFileError, Dialect, cite
from ppmle.text.wording import suggestion

# A column with more distinct words than this holds free text, which may be spelled in any way.
_MOST_CATEGORIES = 200
_MARKS = {".": "point", ",": "comma"}
_OTHER_MARK = {".": ",", ",": "."}
_REGIONS = ("EU", "EMEA", "APAC", "LATAM", "ROW")
# The usual codes for a missing value: -99, 999, 9999.9 and so on.
_NINES = r"(?:-99+|999+)(?:\.9+)?"
_INFINITY = r"[-+−]?(?i:inf|infinity)"
_INTEGER = r"-?\d{1,18}"
_SPACES = " '’\u00a0\u202f"  # What may separate groups of digits, besides a point or a comma.
# A number, perhaps written as money, a percentage, a limit or an accountant's negative.
_DECORATED = rf"[-+−(<>=≤≥~$€£¥' ]*[.,]?\d[\d.,{_SPACES}]*(?:[eEdD][-+−]?\d+)?[-)%*$€£¥{_SPACES}]*"
_CURRENCY = r"(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|[A-Z]{0,2}[$€£¥₹₩₽₺₪])"
_SYMBOL = rf"[^\s!-@\[-`{{-~–—{_SPACES}]"  # A letter of any script, or a sign such as ° or ‰.
# A unit of one word, such as mg, °C, m2 or km/h.
_ONE_WORD = rf"(?:° )?(?:{_SYMBOL}|[$%])+[.23]?(?:(?:/| per )\d*{_SYMBOL}+[23]?)*"
# A number with any unit after it, or with a currency before it.
_QUANTITY = (
    rf"(?:{_DECORATED}(?:{_ONE_WORD}|[{_SPACES}](?:{_SYMBOL}|/|10\^).*)?"
    rf"|{_CURRENCY}[{_SPACES}]?{_DECORATED})"
)
# These tell measurements in mixed units (30s, 2m) from labels (3a, 3b).
_COMMON_UNIT = (
    r"(?:[kKcdmnuµμ]?(?:g|m|l|L|s|M|mol|Hz|W|Wh|V|J|Pa|cal)|[kKMGT][bB]|[hkKt]|ha|IU|°\s?[CF]|%"
    r"|(?i:(?:sec|second|min|minute|hr|hour|day|wk|week|mo|month|yr|year|lb|pound|oz|ounce|gram"
    r"|kg|kilo|ton|inch|ft|feet|yd|mi|mile|met(?:er|re)|lit(?:er|re)|gal|cup|tsp|tbsp|ppm|ppb"
    rf"|thousand|million|billion|bn)(?:e?s)?)|{_CURRENCY})(?:[^A-Za-z].*)?"
)


def looks_numeric(cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(f"(?:{_DECORATED}|{_INFINITY})")


def convert_columns(table: pd.DataFrame, dialect: Dialect, delimiter: str | None) -> pd.DataFrame:
    """The table with dates, and otherwise the types that ``pandas.read_csv`` would give."""
    for name in dialect.text:
        if name not in table:
            raise DataFileError(f"--text: there is no column {name!r}. {suggestion(name, table)}")
    present = {name: cells[~cells.isin(dialect.missing_numbers)] for name, cells in table.items()}
    present = {name: cells for name, cells in present.items() if name not in dialect.text}
    dated = dates({n: c for n, c in present.items() if looks_like_dates(c)}, dialect.date_order)
    numeric = {n: c for n, c in present.items() if n not in dated and _is_numeric(c)}
    mark = dialect.decimal or _decimal_mark(numeric, delimiter)
    read = dated | {
        name: _without_missing_codes(_numbers(c, mark), dialect) for name, c in numeric.items()
    }
    columns = {n: read[n] if n in read else _words(as_labels(c), dialect) for n, c in table.items()}
    return pd.DataFrame(columns, table.index).reset_index(drop=True)


def _is_numeric(cells: pd.Series) -> bool:
    """Whether it is mostly numbers. Then a word among them is a mistake, not a category."""
    is_version = cells.str.fullmatch(r"\d{1,4}\.\d\d?\.\d{1,4}")
    if cells.str.fullmatch(r"\d{19,}").any() and cells.str.isdigit().all():
        return False  # Identifiers, which would merge as floats.
    return 2 * (looks_numeric(cells) & ~is_version).sum() >= len(cells)


def _is_number(cells: pd.Series, mark: str) -> pd.Series:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACES}]\d{{3}})+"
    digits = rf"(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+−]?\d+)?"
    return cells.str.fullmatch(rf"(?:[-+−]?{digits}|{_INFINITY}|{WORKBOOK_NUMBER})")


def _decimal_mark(columns: dict[str, pd.Series], delimiter: str | None) -> str:
    """The mark that the cells show. 1,234 and 1.234 show nothing: either can be a thousand."""
    shown: dict[str, pd.Series] = {}
    doubtful: dict[str, pd.Series] = {}
    for cells in columns.values():
        valid = {mark: _is_number(cells, mark) for mark in _MARKS}
        for mark, other in _OTHER_MARK.items():
            if not (only := cells[valid[mark] & ~valid[other]]).empty:
                shown.setdefault(mark, only)
            either = cells[valid[mark] & valid[other] & cells.str.contains(mark, regex=False)]
            if not (either := either[~either.str.fullmatch(WORKBOOK_NUMBER)]).empty:
                doubtful.setdefault(mark, either)
    if len(shown) == 2:
        raise DataFileError(
            f"{cite(shown['.'])} has a decimal point, but {cite(shown[','])} has a decimal "
            "comma. Use one of them throughout, or keep a column as words with --text."
        )
    # Files with semicolons come from places where a point marks thousands.
    open_to_doubt = doubtful.get(",", doubtful.get(".") if delimiter == ";" else None)
    if not shown and open_to_doubt is not None:
        raise DataFileError(
            f"{cite(open_to_doubt)} could have a decimal mark or a thousands mark. Say which is "
            "the decimal mark, with --decimal . or --decimal ,"
        )
    return next(iter(shown), ".")


def _numbers(cells: pd.Series, mark: str) -> pd.Series:
    if not (wrong := cells[~_is_number(cells, mark)]).empty:
        raise DataFileError(
            f"{cite(wrong)} is no plain number with a decimal {_MARKS[mark]}, in a column of "
            f"numbers. Mend it, or pass --missing {wrong.iloc[0]!r} if it marks a missing value, "
            f"or --text {cells.name!r} to keep the column as words."
        )
    plain = cells.str.replace(f"[{_OTHER_MARK[mark]}{_SPACES}]|^[+]", "", regex=True)
    plain = plain.str.replace(mark, ".").str.replace("−", "-")
    plain = plain.mask(cells.str.fullmatch(WORKBOOK_NUMBER), cells)
    is_whole = len(plain) > 0 and plain.str.fullmatch(_INTEGER).all()
    kind = "int64" if is_whole else "float64"
    return plain.astype(f"{kind}[pyarrow]").astype(kind)


def _without_missing_codes(numbers: pd.Series, dialect: Dialect) -> pd.Series:
    """Without the codes for missing values, however they are spelled: -999 is also -999.0."""
    if not dialect.missing:
        _require_no_code(numbers)
    codes = pd.to_numeric(pd.Series(list(dialect.missing), dtype=object), errors="coerce")
    return numbers[~numbers.isin(codes.dropna())]


def _require_no_code(numbers: pd.Series) -> None:
    """A run of nines that is over twice as large as any other value is seldom a measurement."""
    for end in numbers.agg(["min", "max"]):
        others = numbers[numbers != end]
        if re.fullmatch(_NINES, code := f"{end:.15g}") and (others / end).max() < 0.5:
            raise DataFileError(
                f"{code} (column {numbers.name}, line {numbers.eq(end).idxmax()}) looks like a "
                f"code for a missing value. Pass --missing {code} if it is one, or --missing NA to "
                "say that the file has no such codes."
            )


def _words(cells: pd.Series, dialect: Dialect) -> pd.Series:
    if cells.name in dialect.text:
        return cells[~cells.isin(["", *dialect.missing])]
    words = cells[~cells.isin(dialect.missing_words)]
    if words.str.lower().isin(["true", "false"]).all():
        return words.str.lower().eq("true").astype(bool)
    _require_no_units(words[~words.isin(dialect.missing_numbers)])
    if "NA" not in dialect.missing:
        _require_no_abbreviation(cells[cells == "NA"], words)
    _require_one_spelling(words.drop_duplicates())
    return words


def _require_no_abbreviation(marks: pd.Series, words: pd.Series) -> None:
    """Among EU and APAC, NA is North America, and among ZA and KE it is Namibia."""
    if marks.empty:
        return
    are_genotypes = words.str.fullmatch("[ACGT]{2}|[AB]{2}").all()
    are_countries = words.str.fullmatch("[A-Z]{2}").all() and not are_genotypes
    if are_countries or words.isin(_REGIONS).any():
        raise DataFileError(
            f"{cite(marks)} could be a missing value, or an abbreviation like {words.iloc[0]!r}. "
            f"Pass --missing NA if it is missing, or --text {words.name!r} if it is not."
        )


def _require_one_spelling(levels: pd.Series) -> None:
    """A category that is typed in two ways would count as two."""
    if len(levels) > _MOST_CATEGORIES:
        return
    plain = levels.str.normalize("NFKC").str.casefold().str.rstrip(".")
    if (is_repeat := plain.duplicated()).any():
        first, second = levels[plain == plain[is_repeat].iloc[0]], levels[is_repeat]
        raise DataFileError(
            f"{cite(second)} looks like another spelling of {first.iloc[0]!r}. Spell them alike, "
            f"or pass --text {levels.name!r} if they do differ."
        )


def _require_no_units(words: pd.Series) -> None:
    """Numbers that all carry a unit would otherwise become categories."""
    words = words.drop_duplicates()
    if not words.str.fullmatch(_QUANTITY).all():
        return
    with_unit = words[~words.str.fullmatch(_DECORATED)]
    if len(with_unit) and not _are_labels(with_unit):
        raise DataFileError(
            f"{cite(with_unit)} is a number with a unit. Move the unit to the column's name, or "
            f"pass --text {words.name!r} to keep the column as words."
        )


def _are_labels(words: pd.Series) -> bool:
    """Ranks, codes such as 007M, or whole numbers before various words that are mostly no units."""
    if words.str.fullmatch(r"\d+(?:st|nd|rd|th)\b.*|0\d+[A-Z]+").all():
        return True
    endings = words.str.extract(r"^\d+[- ]*([^-\d.,].*)$")[0].drop_duplicates()
    # One word after every number is a unit, whether it is common or not, and singular or plural.
    if endings.isna().any() or endings.str.lower().str.rstrip("ens.").nunique() == 1:
        return False
    return 2 * endings.str.fullmatch(_COMMON_UNIT).sum() < len(endings)
