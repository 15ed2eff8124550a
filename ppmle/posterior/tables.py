"""Sets the two sides together: their estimates and their group effects."""

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arrays import Array, Matrix, Vector
from ppmle.fitting.quantities.latents import latent_summary
from ppmle.fitting.quantities.selection import Selection
from ppmle.fitting.result import Fit
from ppmle.model.layout import Layout
from ppmle.posterior.draws.diagnostics import mcse, posterior_summary
from ppmle.posterior.draws.reading import draws_of

_MOST_CHECKED_EFFECTS = 500


def main_table(
    chosen: Selection,
    draws: Array,
    limits: Matrix,
    mode: Vector,
    judged: pd.DataFrame,
    ci_prob: float,
) -> pd.DataFrame:
    """``limits`` has the likelihood's interval in each row, and ``mode`` is the MAP.

    ``judged`` has the columns that the priors' impact adds, and may have more exact limits.
    """
    summary = posterior_summary(draws, ci_prob)
    summary |= {name: values.to_numpy() for name, values in judged.items()}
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
            "mcse": (error := mcse(draws)),
            "shift_mcse": error / se,
            "sd_mcse": mcse(draws, "sd"),
            "r_hat": summary["r_hat"],
            "ess": summary["ess"],
        }
    return pd.DataFrame(columns | {name: summary[name] for name in judged}, chosen.labels)


def group_table(fit: Fit, posterior: xr.Dataset, ci_prob: float) -> pd.DataFrame:
    """A row for each element of each variable that was integrated out and also sampled."""
    layout = Layout.of_dataset(fit.latent[[name for name in fit.latent if name in posterior]])
    if not layout.fields:
        return pd.DataFrame()
    table = latent_summary(fit, layout.names, ci_prob=ci_prob)
    names = {"lower": "mode_lower", "upper": "mode_upper", "mean": "conditional_mean"}
    table = table.rename(columns=names)
    table.insert(0, "variable", [field.name for field in layout.fields for _ in range(field.size)])
    summary = posterior_summary(draws_of(posterior, layout), ci_prob, _MOST_CHECKED_EFFECTS)
    # A discrete latent's mean is not near its mode, whatever the priors.
    mode = table.get("conditional_mean", table["mode"]).fillna(table["mode"]).to_numpy()
    se = np.where(table["se"] > 0, table["se"], np.nan)
    return table.assign(**summary, shift=(summary["mean"] - mode) / se, sd_ratio=summary["sd"] / se)


def _overlap(first: Matrix, second: Matrix) -> Vector:
    """The length that two intervals share, over the length that they span; NaN if infinite."""
    inner = np.minimum(first[:, 1], second[:, 1]) - np.maximum(first[:, 0], second[:, 0])
    outer = np.maximum(first[:, 1], second[:, 1]) - np.minimum(first[:, 0], second[:, 0])
    return np.where(np.isfinite(outer), np.maximum(inner, 0) / outer, np.nan)
