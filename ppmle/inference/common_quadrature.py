"""Puts fits on one approximation of their integrals, so that its error cancels between them."""

from collections.abc import Sequence

from ppmle.errors import ModelError
from ppmle.fitting.assembly import assemble
from ppmle.fitting.result import Fit
from ppmle.likelihood.marginal.marginal import Rule, n_points
from ppmle.optimize.solution import SearchFailed
from ppmle.problem.latent.refinement import most_points, points_of, solve_with_points


def approximated_alike(fits: Sequence[Fit]) -> tuple[list[Fit], tuple[str, ...]]:
    """The fits, some of them refitted, and a note if any was.

    All get the finest rule among them, or Laplace's if one of them can have no other.
    """
    problems = [fit.engine("Comparing likelihoods")[0] for fit in fits]
    used = [points_of(problem) for problem in problems]
    if len(rules := set(used) - {None}) < 2:
        return list(fits), ()
    most = [most_points(p) if points else None for p, points in zip(problems, used, strict=True)]
    common = 1 if 1 in most else max(filter(None, rules), key=n_points)
    alike = [
        _refitted(fit, min(common, max(limit, points, key=n_points), key=n_points))
        if points and limit
        else fit
        for fit, points, limit in zip(fits, used, most, strict=True)
    ]
    finest = n_points(common)
    method = "the Laplace approximation" if finest == 1 else f"quadrature of up to {finest} points"
    return alike, (f"The fits' integrals were approximated differently, so all now use {method}.",)


def _refitted(fit: Fit, points: Rule) -> Fit:
    problem, solution = fit.engine("Comparing likelihoods")
    if points == points_of(problem):
        return fit
    try:
        again = assemble(*solve_with_points(problem, solution, points))
    except SearchFailed as failure:
        raise ModelError(
            f"The fits' integrals were approximated differently, and one has no maximum with "
            f"quadrature={points!r} ({failure}). Fit them all with the same quadrature=."
        ) from None
    return again if fit.cov_kind == "observed" else again.with_cov(fit.cov_kind, **fit.cov_options)
