"""Puts fits on one approximation of their integrals, so that its error cancels between them."""

from collections.abc import Sequence

from ppmle.fitting.assembly import assemble
from ppmle.fitting.result import Fit
from ppmle.optimize.solution import Solution
from ppmle.problem.latent.common_rule import with_common_rule
from ppmle.problem.problem import Problem


def approximated_alike(fits: Sequence[Fit]) -> tuple[list[Fit], tuple[str, ...]]:
    """The fits, some of them refitted, and a note if any was."""
    solved, notes = with_common_rule([fit.engine("Comparing likelihoods") for fit in fits])
    return [_refitted(fit, *pair) for fit, pair in zip(fits, solved, strict=True)], notes


def _refitted(fit: Fit, problem: Problem, solution: Solution) -> Fit:
    if problem is fit.problem:
        return fit
    again = assemble(problem, solution)
    return again if fit.cov_kind == "observed" else again.with_cov(fit.cov_kind, **fit.cov_options)
