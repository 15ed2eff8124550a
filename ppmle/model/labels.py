"""Reads the keys by which users name things, such as ``beta[age]``, and compares labels by value.

Text would not do. How a date or a duration prints depends on the version of pandas, and a file may
keep a label's text but not its type.
"""

import datetime as dt
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

_TIMES = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?([+-]\d\d:\d\d)?)?)"
    r"|(?P<duration>-?\d+ (nano|micro|milli)?seconds)"
)


def name_of(key: object) -> str:
    """A model's variable stands for its name."""
    return str(getattr(key, "name", key))


def keys_of(given: object) -> list[str]:
    """A key, or several, as a list of text."""
    if given is None:
        return []
    is_single = isinstance(given, str) or hasattr(given, "owner")
    items = given if isinstance(given, Iterable) and not is_single else [given]
    return list(map(name_of, items))


def owner_of(key: str, names: Iterable[str]) -> str | None:
    """The variable that a name or a label belongs to. Names may hold brackets themselves."""
    owners = [name for name in names if key == name or key.startswith(f"{name}[")]
    return max(owners, key=len, default=None)


def kept_and_dropped(keys: Sequence[str], names: Collection[str]) -> tuple[list[str], list[str]]:
    """``~`` leaves out what follows it, unless it begins one of the names."""
    negated = [key for key in keys if key.startswith("~") and owner_of(key, names) is None]
    return [key for key in keys if key not in negated], [key[1:] for key in negated]


def names_before_labels[T](values: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    """The values by key, in the order in which a label's own replaces that of its variable."""
    named = {name_of(key): value for key, value in values.items()}
    return dict(sorted(named.items(), key=lambda item: item[0] not in names))


def matching(key: str, labels: Sequence[str]) -> list[int]:
    """The positions of the labels that the key spells exactly, or else loosely."""
    exact, wanted = [k for k, label in enumerate(labels) if label == key], _loosely(key)
    return exact or [k for k, label in enumerate(labels) if _loosely(label) == wanted]


def _loosely(label: str) -> str:
    """By value, and without spaces beside commas and brackets."""
    return re.sub(r"\s*([][,])\s*", r"\1", canonical(label))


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
