"""From a fit's chosen elements to things to profile, and from a higher point to a better fit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ConvergenceError, ModelError
from ppmle.fitting.assembly import assemble
from ppmle.fitting.quantities.selection import Selected
from ppmle.fitting.result import Fit
from ppmle.optimize.profile import Target
from ppmle.optimize.solution import HigherPoint, SearchFailed
from ppmle.optimize.solve import solve
from ppmle.problem.functions.lookup import random_quantity
from ppmle.problem.functions.parameters import natural_variable


class HigherMaximumError(ConvergenceError):
    """A profile or a test found a higher likelihood than the fit's own.

    Attributes:
        fit: The fit at the higher maximum, or None if the search from there failed.
    """

    fit: Fit | None = None


def targets_of(fit: Fit, chosen: Sequence[Selected]) -> tuple[list[Target], Vector]:
    """Each chosen element, and its standard error over the one that the likelihood implies."""
    problem, solution = fit.engine("A profile likelihood")
    targets, inflation = [], []
    for part in chosen:
        if part.is_random:
            raise random_quantity(part.field.name)
        function = part.function or natural_variable(problem.space, part.field.name)
        se = own = part.estimates.se
        if fit.cov_kind != "observed":
            root = function.jacobian(solution.point, solution.observed_root)[part.positions]
            own = np.where(np.isnan(se), np.nan, np.linalg.norm(root, axis=1))
        with np.errstate(all="ignore"):
            inflation.append(np.where((own == 0) | (fit.cov_kind == "observed"), 1.0, se / own))
        for k, label in enumerate(part.field.labels):
            element, value = function.picked(part.positions[[k]]), part.estimates.value[k]
            targets.append(Target(label, element, value, own[k], part.lower[k], part.upper[k]))
    return targets, np.concatenate(inflation)


@contextmanager
def handing_over(fit: Fit, work: str) -> Iterator[None]:
    """Turn a higher point into an error that carries the better fit."""
    try:
        yield
    except HigherPoint as higher:
        raise _higher_maximum(fit, higher.point, work) from None


def _higher_maximum(fit: Fit, x: Vector, work: str) -> HigherMaximumError:
    problem, solution = fit.engine(work)
    better, value = None, problem.likelihood.value(x)
    with suppress(SearchFailed, ModelError):
        found = solve(problem.objective, x, starts=1)
        better, x, value = assemble(problem, found), found.point, found.loglik
        if fit.cov_kind != "observed":
            better = better.with_cov(fit.cov_kind, **fit.cov_options)
    advice = "this error's .fit is the better fit" if better else "fit again from its .last_point"
    error = HigherMaximumError(
        f"{work} found a log-likelihood of {value:.8g}, above the fit's {solution.loglik:.8g}, so "
        f"the fit is only a local maximum: {advice}.",
        problem.space.named(x),
        value,
    )
    error.fit = better
    return error
