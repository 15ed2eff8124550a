"""Conclusions that differ between the two sides by more than Monte Carlo error."""

from typing import Any

import numpy as np
import pandas as pd

from ppmle.arrays import Array, Mask
from ppmle.posterior.draws.diagnostics import critical_multiple, mcse
from ppmle.posterior.result import Change
from ppmle.text.numbers import percent
from ppmle.text.wording import listing

# An MLE this many posterior standard deviations from zero is zero, but for rounding.
_ROUNDING = 1e-6


def changed_conclusions(
    table: pd.DataFrame, draws: Array, is_signed: Mask, ci_prob: float
) -> tuple[list[Change], list[str]]:
    """The changes among the elements that can take either sign, and a note on close calls."""
    rows, draws = table[is_signed], draws[..., is_signed]
    multiple, tail = critical_multiple(len(rows)), (1 - ci_prob) / 2
    lower_noise, upper_noise = (
        multiple * mcse(draws, "quantile", prob=prob) for prob in (tail, 1 - tail)
    )
    changes, close = [], []
    for k, row in enumerate(rows.itertuples()):
        ours, theirs = _side(row.mle_lower, row.mle_upper), _side(row.post_lower, row.post_upper)
        is_clear = abs(row.mle) > _ROUNDING * row.sd and abs(row.mean) > multiple * row.mcse
        if is_clear and np.sign(row.mle) == -np.sign(row.mean):
            changes.append(_sign_change(row, both_include_zero=ours == theirs == 0))
        if ours is None or theirs is None or (ours == 0) == (theirs == 0):
            continue
        if abs(row.post_lower) > lower_noise[k] and abs(row.post_upper) > upper_noise[k]:
            changes.append(_interval_change(row, ours != 0, ci_prob))
        else:
            close.append(row.Index)
    note = (
        f"For {listing(close)}, one interval excludes zero and the other does not, but the "
        "posterior's limit is within Monte Carlo error of zero."
    )
    return changes, [note] if close else []


def _side(lower: float, upper: float) -> int | None:
    """Which side of zero an interval is on: 0 if both, and None if that is unknown."""
    if lower > 0 or upper < 0:
        return 1 if lower > 0 else -1
    return None if np.isnan(lower) or np.isnan(upper) else 0


def _sign_change(row: Any, both_include_zero: bool) -> Change:
    message = (
        f"{row.Index} changes sign, from an MLE of {row.mle:.3g} to a posterior mean of "
        f"{row.mean:.3g}{', though both intervals include zero' if both_include_zero else ''}."
    )
    return Change("sign", row.Index, message)


def _interval_change(row: Any, likelihood_excludes: bool, ci_prob: float) -> Change:
    sides = [
        f"likelihood interval ({row.mle_lower:.3g}, {row.mle_upper:.3g})",
        f"posterior interval ({row.post_lower:.3g}, {row.post_upper:.3g})",
    ]
    excluding, including = sides if likelihood_excludes else sides[::-1]
    message = (
        f"For {row.Index}, the {percent(ci_prob)} {excluding} excludes zero, and the "
        f"{including} does not."
    )
    return Change("interval", row.Index, message)
