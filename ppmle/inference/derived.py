"""Functions of the parameters: estimates by invariance, and errors by the delta method."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.fitting.quantities.selection import VarNames, select
from ppmle.fitting.result import Fit
from ppmle.inference.notes import noted
from ppmle.text.numbers import rounded
from ppmle.text.printout import as_text
from ppmle.text.table import MOST_PRINTED_ROWS, Table, from_columns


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
    _rows: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """A row for each element, with its ``mle`` and ``se``."""
        return self._rows.copy()

    def __repr__(self) -> str:
        value, se = self._rows["mle"], self._rows["se"]
        columns = {"": value.index, "mle": map(rounded, value, se), "se": map(rounded, se, se)}
        return as_text([Table(from_columns(columns))], MOST_PRINTED_ROWS)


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
    """
    chosen = select(fit, functions)
    factor, layout, labels = chosen.cov_factor, chosen.layout, chosen.labels
    value, se = chosen.mle, chosen.se
    cov = pd.DataFrame(factor @ factor.T, labels, labels).mask(np.isnan(se + se[:, None]))
    rows = noted(pd.DataFrame({"mle": value, "se": se}, labels), fit)
    return Derived(layout.dataset(value), layout.dataset(se), cov, rows)
