"""Pieces of the messages that users read."""

import difflib
from collections.abc import Iterable

import numpy as np

from ppmle.arrays import Array


def listing(items: Iterable[object], limit: int = 6) -> str:
    """``a, b and c``, cut to ``a, b and 40 more`` past the limit."""
    words = [str(item) for item in items]
    if len(words) > limit:
        words = [*words[: limit - 1], f"{len(words) - limit + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: float, noun: str) -> str:
    """``1 row`` or ``3 rows``."""
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def row_numbers(rows: Array) -> str:
    """``rows 3 and 7 (counting from 0)``, from their positions or from a mask of their cells."""
    if rows.dtype == bool:
        rows = np.unique(np.atleast_1d(rows).nonzero()[0])
    return f"row{'s' * (len(rows) > 1)} {listing(rows)} (counting from 0)"


def suggestion(name: object, known: Iterable[str]) -> str:
    """What to say after reporting an unknown name."""
    names = list(known)
    if close := difflib.get_close_matches(str(name), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return choices(names)


def choices(known: Iterable[str]) -> str:
    """A sentence that lists them, or nothing if there are none."""
    listed = listing(map(repr, known), 12)
    return f"The choices are {listed}." if listed else ""
