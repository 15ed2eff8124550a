"""Tells numbers with a unit, such as 5 mg, from labels that start with a number, such as 3a."""

import pandas as pd

from ppmle.cli.datafile.dialect import DataFileError, cite

SPACES = " '’\u00a0\u202f"
# A number, perhaps written as money, a percentage, a limit or an accountant's negative.
DECORATED_NUMBER = (
    rf"[-+−(<>=≤≥~$€£¥' ]*[.,]?\d[\d.,{SPACES}]*(?:[eEdD][-+−]?\d+)?[-)%*$€£¥{SPACES}]*"
)
_CURRENCY = r"(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|[A-Z]{0,2}[$€£¥₹₩₽₺₪])"
# A letter of any script, or a sign such as ° or ‰.
_SYMBOL = rf"[^\s!-@\[-`{{-~–—{SPACES}]"
_ONE_WORD = rf"(?:° )?(?:{_SYMBOL}|[$%])+[.23]?(?:(?:/| per )\d*{_SYMBOL}+[23]?)*"
_QUANTITY = (
    rf"(?:{DECORATED_NUMBER}(?:{_ONE_WORD}|[{SPACES}](?:{_SYMBOL}|/|10\^).*)?"
    rf"|{_CURRENCY}[{SPACES}]?{DECORATED_NUMBER})"
)
_COMMON_UNIT = (
    r"(?:[kKcdmnuµμ]?(?:g|m|l|L|s|M|mol|Hz|W|Wh|V|J|Pa|cal)|[kKMGT][bB]|[hkKt]|ha|IU|°\s?[CF]|%"
    r"|(?i:(?:sec|second|min|minute|hr|hour|day|wk|week|mo|month|yr|year|lb|pound|oz|ounce|gram"
    r"|kg|kilo|ton|inch|ft|feet|yd|mi|mile|met(?:er|re)|lit(?:er|re)|gal|cup|tsp|tbsp|ppm|ppb"
    rf"|thousand|million|billion|bn)(?:e?s)?)|{_CURRENCY})(?:[^A-Za-z].*)?"
)


def require_no_units(words: pd.Series) -> None:
    """Numbers that all carry a unit would otherwise become categories."""
    words = words.drop_duplicates()
    if not words.str.fullmatch(_QUANTITY).all():
        return
    with_unit = words[~words.str.fullmatch(DECORATED_NUMBER)]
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
