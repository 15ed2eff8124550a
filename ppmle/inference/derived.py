"""Functions of the parameters: estimates by invariance, and errors by the delta method."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.fitting.printing import rounded
from ppmle.fitting.quantities.selection import VarNames, layout_of, select
from ppmle.fitting.result import Fit
from ppmle.problem.functions.lookup import random_quantity


@dataclass(frozen=True, eq=False, repr=False)
class Derived:
    """Some functions of the parameters, labelled as a fit's parameters are.

    Attributes:
        estimate: Their maximum likelihood estimates.
        se: Their standard errors: NaN where none exists.
        cov: Their covariance.
    """

    estimate: xr.Dataset
    se: xr.Dataset
    cov: pd.DataFrame
    _table: pd.DataFrame

    def __repr__(self) -> str:
        return self._table.to_string(max_rows=30)


def delta_method(fit: Fit, functions: VarNames) -> Derived:
    """Estimates, standard errors and covariance of functions of the parameters.

    ``summary``, ``confint`` and ``profile`` take the same functions as ``var_names``.

    Args:
        fit: The fit, whose covariance is used.
        functions: A dict from new names to functions, one function, or a list of these and of
            the model's own names. A function's arguments name parameters or Deterministics, as
            in ``lambda a, b: a / b``. A single argument of any other name receives a mapping, as
            in ``lambda p: p["beta[age]"] / p["1|g_sigma"]``. It may use NumPy, ``math`` or
            ``pm.math``, and may return an array.

    Returns:
        The estimates, their standard errors and their covariance.
    """
    chosen = select(fit, functions)
    if random := [part.field.name for part in chosen if part.is_random]:
        raise random_quantity(random[0])
    layout = layout_of(chosen)
    labels = layout.labels
    value = np.concatenate([part.estimates.value for part in chosen])
    se = np.concatenate([part.estimates.se for part in chosen])
    root = np.concatenate([part.estimates.root for part in chosen])
    cov = np.where(np.isnan(se + se[:, None]), np.nan, root @ root.T)
    cells = [(rounded(v, error), rounded(error, error)) for v, error in zip(value, se, strict=True)]
    return Derived(
        layout.dataset(value),
        layout.dataset(se),
        pd.DataFrame(cov, labels, labels),
        pd.DataFrame(cells, labels, ["mle", "se"]),
    )
