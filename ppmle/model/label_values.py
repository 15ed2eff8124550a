"""Labels compared by their values, whichever type holds them and however they are printed.

A date prints with as many zeros as its resolution has, and a duration as a count of its unit. Both
depend on the version of pandas. A file may also keep a label's text, but not its type.
"""

import datetime as dt
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

_TIMES = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?([+-]\d\d:\d\d)?)?)"
    r"|(?P<duration>-?\d+ (nano|micro|milli)?seconds)"
)


def canonical(label: object) -> str:
    """The one spelling of a value, or of a text such as ``mu[2020-03-28]`` with values in it."""
    return _TIMES.sub(_respelled, str(_standard(label)))


def canonical_index(labels: Iterable[object]) -> pd.Index:
    return pd.Index([canonical(label) for label in labels], dtype=object)


def are_same(first: pd.Index, second: pd.Index) -> bool:
    """Whether they hold the same values in the same order."""
    return first.equals(second) or canonical_index(first).equals(canonical_index(second))


def absent(labels: Iterable[str], others: Iterable[str]) -> list[str]:
    """The labels whose values are not among the others."""
    known = set(map(canonical, others))
    return [label for label in labels if canonical(label) not in known]


def _standard(label: object) -> object:
    """The same value in the one type that stands for its kind."""
    match label:
        case tuple():
            return tuple(map(_standard, label))
        case dt.date() | np.datetime64():
            moment = pd.Timestamp(label)
            return moment.tz_convert("UTC") if moment.tz else moment
        case dt.timedelta() | np.timedelta64():
            return pd.Timedelta(label)
        case np.generic():
            return label.item()
    return label


def _respelled(time: re.Match[str]) -> str:
    try:
        return str(_standard(pd.Timestamp(time[0]) if time["date"] else pd.Timedelta(time[0])))
    except (ValueError, OverflowError):
        # It only looks like a time.
        return time[0]
