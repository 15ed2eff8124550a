"""A row's estimate and interval, with and without the priors, as a verdict quotes them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ppmle.posterior.impact.conclusions import side
from ppmle.text.numbers import estimate

# The MLE and its interval stand for the neutral posterior's if none of the three differs from its
# counterpart by more than this share of that interval's length.
_ALIKE = 0.16


class Located(NamedTuple):
    centre: float
    lower: float
    upper: float

    @property
    def length(self) -> float:
        return self.upper - self.lower

    def text(self, length: float | None = None) -> str:
        """To about the second digit of an interval of this length, by default its own."""
        unit = 2.5 * (self.length if length is None else max(length, self.length / 10))
        # A limit near zero keeps a digit, so that it cannot be taken for zero.
        lower, upper = (estimate(x, np.clip(100 * abs(x), unit / 100, unit)) for x in self[1:])
        centre = estimate(self.centre, unit)
        return f"{centre} ({lower}, {upper})"

    def side(self, null: float) -> int | None:
        return side(self[1:], null)


def with_priors(row: pd.Series) -> Located:
    return Located(row["median"], row["post_lower"], row["post_upper"])


def without_priors(row: pd.Series) -> tuple[Located, str]:
    """The MLE and its interval, unless the neutral posterior tells another story; and which."""
    own = Located(row["mle"], row["mle_lower"], row["mle_upper"])
    neutral = Located(row["neutral_median"], row["neutral_lower"], row["neutral_upper"])
    with np.errstate(invalid="ignore"):
        is_near = (np.abs(np.subtract(own, neutral)) < _ALIKE * neutral.length).all()
        is_as_long = abs(own.length / neutral.length - 1) < _ALIKE if neutral.length else False
    is_alike = is_near and is_as_long and own.side(row["null"]) == neutral.side(row["null"])
    if np.isnan(neutral.centre) or (is_alike and row["se"] > 0):
        return own, "on the data alone"
    return neutral, "with neutral priors"


def side_words(where: int, null: float) -> str:
    if null == 0:
        return "positive" if where > 0 else "negative"
    return f"{'above' if where > 0 else 'below'} {null:g}"


def conclusion_words(where: int, null: float) -> str:
    """What an interval on this side says, after a subject."""
    if where:
        return f"is clearly {side_words(where, null)}"
    return "could have either sign" if null == 0 else f"could be on either side of {null:g}"
