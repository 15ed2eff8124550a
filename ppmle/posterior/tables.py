"""Sets the two sides together: their estimates, their group effects and their conclusions."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arrays import Array, Mask, Matrix, Vector
from ppmle.fitting.quantities.latents import latent_summary
from ppmle.fitting.quantities.selection import Selection
from ppmle.fitting.result import Fit
from ppmle.model.layout import Layout
from ppmle.posterior.draws.diagnostics import critical_multiple, mcse, posterior_summary
from ppmle.posterior.draws.reading import draws_of
from ppmle.posterior.result import Change
from ppmle.text.numbers import percent
from ppmle.text.wording import listing

_ROUNDING = 1e-6  # An MLE this many posterior standard deviations from zero is a rounded zero.


def main_table(
    chosen: Selection, draws: Array, limits: Matrix, mode: Vector, ci_prob: float
) -> pd.DataFrame:
    """``limits`` has the likelihood's interval in each row, and ``mode`` is the MAP."""
    summary = posterior_summary(draws, ci_prob)
    mle, mean, sd = chosen.mle, summary["mean"], summary["sd"]
    se = np.where(chosen.se > 0, chosen.se, np.nan)
    credible = np.column_stack([summary["post_lower"], summary["post_upper"]])
    with np.errstate(all="ignore"):
        columns = {
            "mle": mle,
            "se": chosen.se,
            "mean": mean,
            "sd": sd,
            "shift": (mean - mle) / se,
            "sd_ratio": sd / se,
            "mle_lower": limits[:, 0],
            "mle_upper": limits[:, 1],
            "post_lower": summary["post_lower"],
            "post_upper": summary["post_upper"],
            "overlap": _overlap(limits, credible),
            "map": mode,
            "pull": (mode - mle) / se,
            "skew": (mean - mode) / se,
            "mcse": (error := mcse(draws)),
            "shift_mcse": error / se,
            "sd_mcse": mcse(draws, "sd"),
            "r_hat": summary["r_hat"],
            "ess": summary["ess"],
        }
    return pd.DataFrame(columns, chosen.labels)


def group_table(fit: Fit, posterior: xr.Dataset, ci_prob: float) -> pd.DataFrame:
    """A row for each element of each variable that was integrated out and also sampled."""
    layout = Layout.of_dataset(fit.latent[[name for name in fit.latent if name in posterior]])
    if not layout.fields:
        return pd.DataFrame()
    table = latent_summary(fit, layout.names, ci_prob=ci_prob)
    table = table.rename(columns={"lower": "mode_lower", "upper": "mode_upper"})
    table.insert(0, "variable", [field.name for field in layout.fields for _ in range(field.size)])
    summary = posterior_summary(draws_of(posterior, layout), ci_prob)
    mode, se = table["mode"].to_numpy(), np.where(table["se"] > 0, table["se"], np.nan)
    return table.assign(**summary, shift=(summary["mean"] - mode) / se, sd_ratio=summary["sd"] / se)


def _overlap(first: Matrix, second: Matrix) -> Vector:
    """The length that two intervals share, over the length that they span; NaN if infinite."""
    inner = np.minimum(first[:, 1], second[:, 1]) - np.maximum(first[:, 0], second[:, 0])
    outer = np.maximum(first[:, 1], second[:, 1]) - np.minimum(first[:, 0], second[:, 0])
    return np.where(np.isfinite(outer), np.maximum(inner, 0) / outer, np.nan)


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
