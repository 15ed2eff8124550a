"""Means and intervals at the observed or at new data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ppmle.arguments import critical_z
from ppmle.arrays import Seed
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.wald import wald_limits
from ppmle.inference.prediction.prediction_intervals import prediction_limits
from ppmle.inference.prediction.scenario import Names, Scenario
from ppmle.model.layout import Layout


def predict(
    fit: Fit,
    data: Any = None,
    *,
    coords: Mapping[str, Any] | None = None,
    var_names: Names = None,
    new_groups: bool | Names = False,
    ci_prob: float = 0.95,
    pi_prob: float | None = 0.95,
    censored: bool | None = None,
    series: bool = False,
    random_seed: Seed = 0,
) -> xr.Dataset:
    """The mean of each response with its confidence interval, and an interval for a new value.

    Random effects are at their conditional modes, and their uncertainty is in the intervals,
    unless ``new_groups`` averages over them.

    Args:
        fit: The fit. Its covariance is the one that is used.
        data: New values of ``pm.Data`` by name, as for ``pm.set_data``; the model is not changed.
            A single number stands for every fitted row. By default, the fitted data.
        coords: New labels for dims whose length changes.
        var_names: Observed variables and Deterministics. By default, the observed variables.
        new_groups: True predicts for groups that were not in the data: the mean is the
            population's, and the prediction interval includes the variance of the random effects.
            A list names the effects that are new, and leaves the others at their modes.
        ci_prob: The level of the confidence interval for the mean.
        pi_prob: The level of the prediction interval, or None to leave it out.
        censored: False predicts what a ``pm.Censored`` response would be without its limits.
            By default the limits apply, unless only the censored rows have any.
        series: True says that the new rows are one whole series, from which the model's lags and
            running sums are computed afresh. Otherwise such a model is refused new data.
        random_seed: Seeds the prediction intervals that have to be simulated.

    Returns:
        A variable for each name, whose last dimension ``statistic`` holds ``mean``, ``se``,
        ``ci_lower``, ``ci_upper``, ``pi_lower`` and ``pi_upper``. The mean of a categorical
        response is the probability of each category.
    """
    critical_z(ci_prob)
    if pi_prob is not None:
        critical_z(pi_prob, "pi_prob")
    scenario = Scenario(
        fit, "Prediction", data, coords, censored=censored, new_groups=new_groups, series=series
    )
    targets, tables = list(map(scenario.target, scenario.names(var_names))), []
    for target in targets:
        mean = scenario.estimate(target)
        found = mean.estimates
        columns = [found.value, found.se, wald_limits(mean, ci_prob)]
        if pi_prob is not None:
            limits = prediction_limits(target, mean, pi_prob, random_seed)
            # A heavy tail has quantiles without a mean; a row that the data leave open has neither.
            has_mean = np.isfinite(target.mean.value(scenario.state.point))
            is_undetermined = has_mean & ~np.isfinite(found.value)
            columns.append(np.where(is_undetermined[:, None], np.nan, limits))
        tables.append(np.column_stack(columns))
    table = np.concatenate(tables).T
    statistics = ["mean", "se", "ci_lower", "ci_upper", "pi_lower", "pi_upper"][: len(table)]
    predicted = Layout(tuple(p.field for p in targets)).dataset(table, ["statistic"])
    predicted = predicted.assign_coords(statistic=statistics).transpose(..., "statistic")
    return scenario.as_declared(predicted)


def fitted(fit: Fit, var_names: Names = None) -> xr.Dataset:
    """The mean of each observed variable under the fit, in every row that was declared.

    Args:
        fit: The fit.
        var_names: Observed variables and Deterministics. By default, the observed variables.

    Returns:
        The means. Those of a categorical response are the probabilities of its categories.
    """
    scenario = Scenario(fit, "The fitted means")
    targets = list(map(scenario.target, scenario.names(var_names)))
    state, is_regular = scenario.state, scenario.solution.is_regular
    values = [
        p.mean.value(state.point) if is_regular else state.estimates(p.averaged).value
        for p in targets
    ]
    layout = Layout(tuple(p.field for p in targets))
    return scenario.as_declared(layout.dataset(np.concatenate(values)))
