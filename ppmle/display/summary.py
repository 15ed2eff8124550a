"""The table of estimates, in the manner of ``az.summary``."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ppmle.fitting.result import Fit
from ppmle.inference.selection import Filter, VarNames, layout_of, select
from ppmle.inference.wald import wald_limits


def summary(
    fit: Fit,
    var_names: VarNames = None,
    *,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float = 0.95,
    ci_kind: str = "wald",
) -> pd.DataFrame:
    """A row for each element: estimate, standard error, interval, and a test of zero."""
    chosen = select(fit, var_names, filter_vars=filter_vars, coords=coords)
    value = np.concatenate([part.estimates.value for part in chosen])
    se = np.concatenate([part.estimates.se for part in chosen])
    lower = np.concatenate([part.lower for part in chosen])
    upper = np.concatenate([part.upper for part in chosen])
    limits = wald_limits(value, se, lower, upper, ci_prob)
    with np.errstate(all="ignore"):
        z = np.where((lower < 0) & (upper > 0) & (se > 0), value / se, np.nan)
    name = f"{ci_kind}{100 * ci_prob:g}"
    columns = {"mle": value, "se": se, f"{name}_lb": limits[:, 0], f"{name}_ub": limits[:, 1]}
    return pd.DataFrame(columns | {"z": z, "p": 2 * ndtr(-np.abs(z))}, layout_of(chosen).labels)
