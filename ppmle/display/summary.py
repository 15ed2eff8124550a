"""The table of estimates, in the manner of ``az.summary``."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Filter, VarNames, select_readable
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses.significance import NullValues, null_values, without_contradictions
from ppmle.inference.intervals.kinds import kind_or_quick


def summary(
    fit: Fit,
    var_names: VarNames = None,
    *,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float = 0.95,
    ci_kind: str | None = None,
    null: NullValues = None,
    round_to: int | str | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """A row for each element: estimate, standard error, interval, and a test of one value.

    Args:
        fit: The fit.
        var_names: Parameters, Deterministics or labels (``"beta[age]"``), with ``~`` before one
            to leave out; or functions, as in ``{"ratio": lambda a, b: a / b}``. By default, all
            the parameters: an ``LKJCholeskyCov`` as its standard deviations and correlations, and
            collinear ones followed by the sums of them that are ``estimable``.
        filter_vars: ``"like"`` or ``"regex"`` makes ``var_names`` patterns.
        coords: The coordinates to keep along some dims.
        ci_prob: The confidence level.
        ci_kind: As in ``confint``. The default is Wald's interval, which for a normal response has
            the unbiased or REML variance and Student's t. ``"wald"`` leaves those out.
        null: The value to test, for all rows or by name or label. By default it is 0, or 1 for an
            exponential or a ratio of positives. There is no test of a value on a boundary.
        round_to: A number of decimals, or of significant digits as in ``"3g"``. By default
            nothing is rounded.
        progressbar: Whether long profiles show their progress.

    Returns:
        The columns ``mle``, ``se``, the two limits (``wald95_lb``, ``wald95_ub``), and the ``z``
        and ``p`` of a test of the value ``null``. The test is of the same kind as the interval.
        Where Student's t is used, a last column ``df`` has its degrees of freedom, and ``z`` is t.
    """
    rounding = _rounding(round_to)
    chosen = select_readable(fit, var_names, filter_vars=filter_vars, coords=coords)
    kind, nulls = kind_or_quick(fit, ci_kind), null_values(chosen, null)
    limits = kind.limits(chosen, ci_prob, None, progressbar)
    tests = kind.statistics(chosen, nulls)
    tests = without_contradictions(tests, nulls, limits, ci_prob, chosen.labels)
    name = f"{kind.column}{100 * ci_prob:g}"
    columns = {"mle": chosen.mle, "se": chosen.se}
    columns |= {f"{name}_lb": limits[:, 0], f"{name}_ub": limits[:, 1]}
    columns |= {"z": tests.t, "p": tests.pvalues, "null": nulls}
    if np.isfinite(tests.df).any():
        columns["df"] = np.where(np.isnan(limits).all(axis=1) | (chosen.se == 0), np.nan, tests.df)
    table = pd.DataFrame(columns, chosen.labels)
    if isinstance(rounding, str):
        return table.map(lambda number: float(format(number, rounding)))
    return table if rounding is None else table.round(rounding)


def _rounding(round_to: Any) -> int | str | None:
    """Decimals, or a format for significant digits."""
    if round_to in (None, "none", "None"):
        return None
    if isinstance(round_to, Integral):
        return int(round_to)
    if isinstance(round_to, str) and round_to.endswith("g") and round_to[:-1].isdigit():
        return f".{round_to}"
    raise ModelError(f"round_to takes a number of decimals, or digits as '3g', not {round_to!r}.")
