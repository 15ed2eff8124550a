"""What happens when a profile or a test rises above the fit: an error with the better fit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ppmle.arrays import Vector
from ppmle.errors import ConvergenceError, ModelError
from ppmle.fitting.assembly import assemble
from ppmle.fitting.result import Fit
from ppmle.optimize.solution import HigherPoint, SearchFailed
from ppmle.optimize.solve import solve


class HigherMaximumError(ConvergenceError):
    """A profile or a test found a higher likelihood than the fit's own.

    Attributes:
        fit: The fit at the higher maximum, or None if the search from there failed.
    """

    fit: Fit | None = None


@contextmanager
def report_higher_maximum(fit: Fit, work: str) -> Iterator[None]:
    """Turn a higher point into an error that carries the better fit."""
    try:
        yield
    except HigherPoint as higher:
        raise _higher_maximum(fit, higher.point, work) from None


def _higher_maximum(fit: Fit, x: Vector, work: str) -> HigherMaximumError:
    problem, solution = fit.require_model(work)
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
