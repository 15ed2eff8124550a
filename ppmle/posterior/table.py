"""The main table: both estimates, both intervals, and how far apart they are."""

import numpy as np
import pandas as pd

from ppmle.arrays import Array, Matrix, Vector
from ppmle.fitting.quantities.selection import Selection
from ppmle.posterior.draws import montecarlo


def main_table(
    chosen: Selection, draws: Array, limits: Matrix, mode: Vector, ci_prob: float
) -> pd.DataFrame:
    """``limits`` has the likelihood's interval in each row, and ``mode`` is the MAP."""
    side = posterior_side(draws, ci_prob)
    mle, mean, sd = chosen.mle, side["mean"], side["sd"]
    se = np.where(chosen.se > 0, chosen.se, np.nan)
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
            "post_lower": side["post_lower"],
            "post_upper": side["post_upper"],
            "overlap": overlap(limits, np.column_stack([side["post_lower"], side["post_upper"]])),
            "map": mode,
            "pull": (mode - mle) / se,
            "skew": (mean - mode) / se,
            "mcse": (error := montecarlo.mcse(draws)),
            "shift_mcse": error / se,
            "sd_mcse": montecarlo.mcse(draws, "sd"),
            "r_hat": side["r_hat"],
            "ess": side["ess"],
        }
    return pd.DataFrame(columns, chosen.labels)


def posterior_side(draws: Array, ci_prob: float) -> dict[str, Vector]:
    """What the draws alone say of each element."""
    tail = (1 - ci_prob) / 2
    with np.errstate(invalid="ignore"):
        lower, upper = np.quantile(draws, [tail, 1 - tail], axis=(0, 1))
        mean, sd = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1), ddof=1)
    sizes = montecarlo.ess(draws), montecarlo.ess(draws, "tail", prob=0.05)
    return {
        "mean": mean,
        "sd": sd,
        "post_lower": lower,
        "post_upper": upper,
        "r_hat": montecarlo.r_hat(draws),
        "ess": np.fmin(*sizes),
    }


def overlap(first: Matrix, second: Matrix) -> Vector:
    """The length that two intervals share, over the length that they span; NaN if infinite."""
    inner = np.minimum(first[:, 1], second[:, 1]) - np.maximum(first[:, 0], second[:, 0])
    outer = np.maximum(first[:, 1], second[:, 1]) - np.minimum(first[:, 0], second[:, 0])
    return np.where(np.isfinite(outer), np.maximum(inner, 0) / outer, np.nan)
