"""Estimates of the latents and of what depends on them, with their errors as predictions."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import critical_z
from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.covariance import Covariance
from ppmle.fitting.quantities.estimates import estimates
from ppmle.fitting.result import Fit
from ppmle.model.discrete.outcomes import Outcomes
from ppmle.model.labels import keys_of
from ppmle.model.layout import Field, Layout
from ppmle.model.var_names import chosen_elements
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.quantity import Estimates
from ppmle.problem.latent.interface import Conditional, conditional
from ppmle.problem.problem import Problem

# In standard errors: what moves by less while a parameter runs off has reached its limit.
_SETTLED = 1e-4
_MOST_LISTED = 32  # A discrete latent with more values than this has no column for each.


def latent_summary(
    fit: Fit, var_names: str | Sequence[str] | None = None, *, ci_prob: float = 0.95
) -> pd.DataFrame:
    """The conditional modes of what was integrated out, with standard errors and intervals.

    A standard error is that of the mode as a prediction of the effect. It includes the
    uncertainty of the parameters. A discrete latent's mode is its most probable value, and its
    probabilities and interval are those given the data, at the estimates.

    Args:
        fit: A fit with random effects or discrete latents.
        var_names: Names or labels, of latents or of the group effects made from them.
        ci_prob: The probability of each interval. That of an effect is symmetric about its mode.

    Returns:
        A row for each element, with the columns ``mode``, ``se``, ``lower`` and ``upper``.
        Discrete latents add their ``mean``, the ``probability`` of the mode, and that of each
        value, ``p[0]``, ``p[1]`` and so on, if they have at most 32.
    """
    if not fit.latent.data_vars:
        raise ModelError("Nothing was integrated out of this fit, so it has no conditional modes.")
    layout = Layout.of_dataset(fit.latent)
    mode, se = layout.join(fit.latent), layout.join(fit.latent_se)
    reach = critical_z(ci_prob) * se
    columns = {"mode": mode, "se": se, "lower": mode - reach, "upper": mode + reach}
    for name, outcomes in fit.latent_outcomes.items():
        for column, values in _discrete_columns(outcomes, ci_prob).items():
            columns.setdefault(column, np.full(layout.size, np.nan))[layout.slices[name]] = values
    table = pd.DataFrame(columns, layout.labels)
    unknown = "var_names: {key} is no latent. {hint}"
    chosen = chosen_elements(keys_of(var_names), layout.names, layout.__getitem__, unknown)
    return table.iloc[[layout.slices[name].start + k for name in chosen for k in chosen[name]]]


def _discrete_columns(outcomes: Outcomes, ci_prob: float) -> dict[str, Vector]:
    columns = {
        "lower": outcomes.quantile((1 - ci_prob) / 2),
        "upper": outcomes.quantile((1 + ci_prob) / 2),
        "mean": outcomes.mean,
        "probability": outcomes.probability_of(outcomes.mode),
    }
    values = np.unique(outcomes.values)
    listed = values if outcomes.is_complete and values.size <= _MOST_LISTED else values[:0]
    return columns | {f"p[{value:.0f}]": outcomes.probability_of(value) for value in listed}


def conditional_estimates(
    quantity: Conditional, solution: Solution, covariance: Covariance | None
) -> Estimates:
    """The delta method in the parameters, plus the variance that the latents add.

    A variance on its bound counts as known, as it does for the other parameters. Only the standard
    errors of the result mean anything, so one column of its factor stands for all the latents.
    """
    variance, solution = quantity.conditional_variance(solution.point), solution.with_bounds_known()
    found = estimates(quantity, quantity.latents.problem, solution, covariance)
    factor, undefined, trail = found.cov_factor, found.is_undefined, solution.trail
    if solution.runs_away and len(solution.troubles) == 1 and len(trail) >= 2:
        # A log scale that runs off as its effects vanish leaves the errors of the rest intact.
        plain = quantity.jacobian(solution.point, (covariance or solution).cov_factor)
        drift = np.abs(quantity.value(trail[-1]) - quantity.value(trail[0]))
        is_settled = np.isfinite(found.value) & (drift < _SETTLED * np.linalg.norm(plain, axis=1))
        factor, undefined = np.where(is_settled[:, None], plain, factor), undefined & ~is_settled
    spread = np.broadcast_to(np.sqrt(variance), found.value.shape)
    return Estimates(found.value, np.column_stack([factor, spread]), undefined)


def latent_datasets(
    problem: Problem, solution: Solution
) -> tuple[xr.Dataset, xr.Dataset, dict[str, Outcomes]]:
    """The estimates and standard errors of the latents, and of the group effects made from them.

    The last part has the distributions of those that are discrete.
    """
    if not problem.latents.names:
        return xr.Dataset(), xr.Dataset(), {}
    fields, quantities = zip(*_reported(problem), strict=True)
    layout = Layout(fields)
    value, se = np.full((2, layout.size), np.nan)
    if problem.latents.are_estimable(solution):
        for where, quantity in zip(layout.slices.values(), quantities, strict=True):
            found = conditional_estimates(quantity, solution, None)
            value[where], se[where] = found.value, found.se
    outcomes = problem.latents.probabilities(solution.point)
    for name, own in outcomes.items():
        # Where the data leave the mean open, as along a ridge, they leave the probabilities open.
        is_known = np.isfinite(value[where := layout.slices[name]])
        outcomes[name] = own._replace(probabilities=np.where(is_known, own.probabilities, np.nan))
        value[where] = outcomes[name].mode
    return layout.dataset(value), layout.dataset(se), outcomes


def _reported(problem: Problem) -> Iterator[tuple[Field, Conditional]]:
    """The latents, and their Deterministics that are no longer than all of them together."""
    declared, latents = problem.declared, problem.latents
    total = sum(declared.space.layout[name].size for name in latents.names)
    for name in latents.names:
        shape, quantity = conditional(latents, declared.model[name])
        yield declared.field(name, shape), quantity
    for name, variable in declared.deterministics.items():
        used = set(declared.free_names_in(name))
        if not used.isdisjoint(latents.names) and used <= declared.space.slices.keys():
            shape, quantity = conditional(latents, variable)
            if np.prod(shape) <= total or getattr(variable.tag, "is_group_effect", False):
                yield declared.field(name, shape), quantity
