"""Puts problems on one approximation of their integrals, so that its error cancels."""

from collections.abc import Sequence

from ppmle.errors import ModelError
from ppmle.likelihood.marginal.marginal import Rule, n_points
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.problem.problem import Problem

type Solved = tuple[Problem, Solution]


def with_common_rule(solved: Sequence[Solved]) -> tuple[list[Solved], tuple[str, ...]]:
    """The maxima, some of them found again, and a note if any was.

    All get the finest rule among them, or Laplace's if one of them can have no other.
    """
    approximated = [problem.latents for problem, _ in solved if problem.latents.rule]
    if len(rules := {latents.rule for latents in approximated}) < 2:
        return list(solved), ()
    only_laplace = any(latents.finest_rule == 1 for latents in approximated)
    common = 1 if only_laplace else max(filter(None, rules), key=n_points)
    finest = n_points(common)
    method = "the Laplace approximation" if finest == 1 else f"quadrature of up to {finest} points"
    note = f"The fits' integrals were approximated differently, so all now use {method}."
    return [_nearest(common, *pair) for pair in solved], (note,)


def _nearest(common: Rule, problem: Problem, solution: Solution) -> Solved:
    """The maximum under the common rule, or under the finest that this problem can afford."""
    latents = problem.latents
    if latents.rule is None:
        return problem, solution
    rule = min(common, max(latents.finest_rule, latents.rule, key=n_points), key=n_points)
    try:
        return (problem, solution) if rule == latents.rule else latents.solve_with(rule, solution)
    except SearchFailed as failure:
        raise ModelError(
            f"The fits' integrals were approximated differently, and one has no maximum with "
            f"quadrature={rule!r} ({failure}). Fit them all with the same quadrature=."
        ) from None
