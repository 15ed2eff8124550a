"""Maximises a marginal likelihood, and checks the Laplace approximation against quadrature."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppmle.arrays import Seed, Vector
from ppmle.likelihood.marginal import panels
from ppmle.likelihood.marginal.marginal import Rule, n_points
from ppmle.optimize.findings import Finding
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import Approach, approach, solve_by_gradients
from ppmle.problem.latent.quadrature import ladder_of, marginal, with_rule
from ppmle.problem.latent.separation import (
    can_follow,
    infinite_spread,
    infinite_variance,
    separating,
)
from ppmle.problem.latent.start import marginal_start
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

# An error that matters, in standard errors or in log-likelihood, and one that is left alone.
_MATERIAL, _MATERIAL_LOGLIK, _NEGLIGIBLE = 0.1, 1.0, 0.01


def solve_marginal(
    problem: Problem, initvals: Mapping[Any, Any] | None, starts: int | None, random_seed: Seed
) -> tuple[Problem, Solution]:
    """The maximum, and the problem that it solves. Raises ``SearchFailed``."""
    start = marginal_start(problem, initvals)
    if problem.latents.rule is None:
        return problem, solve_by_gradients(problem.objective, start, starts, random_seed)
    if separated := _if_separated(problem, start, starts, random_seed):
        return separated
    # Effects that separate the data only along with the coefficients show once those have grown.
    approached = None if problem.space.discrete.any() else approach(problem.objective, start)
    near = approached.path[-1][0] if approached and not problem.conditions else None
    if near is not None and (separated := _if_separated(problem, near, starts, random_seed)):
        return separated
    solved, solution = _approximated(problem, start, starts, random_seed, approached)
    if marginal(solved).points == 1:
        return solved, solution
    return _if_separated(problem, solution.point, starts, random_seed) or (solved, solution)


def _if_separated(
    problem: Problem, x: Vector, starts: int | None, random_seed: Seed
) -> tuple[Problem, Solution] | None:
    """Where the effects separate the data, the usual approximations cannot be trusted."""
    if not separating(problem, x, with_coefficients=can_follow(problem)):
        return None if (limit := infinite_spread(problem, x)) is None else (problem, limit)
    accurate = with_rule(problem, panels.LEGENDRE) if can_follow(problem) else problem
    if (limit := infinite_variance(accurate, x)) is not None:
        return accurate, limit
    if accurate is problem or problem.options.quadrature:
        return None
    # The variance is finite or bounded, but may still be too large for Gauss-Hermite nodes.
    solution = solve_by_gradients(replace(accurate, variances=()).objective, x, starts, random_seed)
    return accurate, solution


def _approximated(
    problem: Problem, start: Vector, starts: int | None, random_seed: Seed, way: Approach | None
) -> tuple[Problem, Solution]:
    joint = marginal(problem).joint
    ladder = ladder_of(joint)
    if problem.options.quadrature:
        return problem, solve_by_gradients(problem.objective, start, starts, random_seed, way)
    if not ladder:
        problem = replace(problem, approximation_error=np.nan)
        return problem, solve_by_gradients(problem.objective, start, starts, random_seed, way)
    if can_follow(problem) and panels.has_normal_effects(joint, start):
        # At a very large variance, Gauss-Hermite rules can agree and all be wrong.
        ladder = (*ladder[:-1], panels.LEGENDRE)
    try:
        laplace = solve_by_gradients(problem.objective, start, starts, random_seed, way)
    except SearchFailed:
        return _climb_ladder(problem, ladder, start, starts, random_seed)
    shift, gap = _error(with_rule(problem, ladder[0]), laplace)
    if laplace.is_ordinary and shift < _MATERIAL and gap < _MATERIAL_LOGLIK:
        return replace(problem, approximation_error=shift), laplace
    is_inside = laplace.is_regular
    origin = laplace.point if is_inside else start
    # Where Laplace's profiles showed a single maximum, finer rules need not look for another.
    variances = () if is_inside and len(laplace.peaks) < 2 else problem.variances
    swept = replace(problem, variances=variances)
    finer, solution = _climb_ladder(swept, ladder, origin, starts, random_seed)
    finer = replace(finer, variances=problem.variances)
    remark = _switched(finer, laplace, solution)
    return finer, replace(solution, findings=(*solution.findings, *remark))


def _climb_ladder(
    problem: Problem, ladder: tuple[Rule, ...], start: Vector, starts: int | None, random_seed: Seed
) -> tuple[Problem, Solution]:
    """Add points until still more would change nothing."""
    beyond = last if (last := ladder[-1]) == panels.LEGENDRE else last + 2
    for points, more in zip(ladder, [*ladder[1:], beyond], strict=True):
        finer = with_rule(problem, points)
        solution = solve_by_gradients(finer.objective, start, starts, random_seed)
        shift, gap = (0, 0) if more == points else _error(with_rule(problem, more), solution)
        if shift < _NEGLIGIBLE and gap < 0.05:
            return finer, solution
        start = solution.point if solution.is_regular else start
    if shift < _MATERIAL:
        return finer, solution
    message = (
        f"Even quadrature with {points} points has not settled: more would move an estimate by "
        f"about {shift:.2g} standard errors. Raise quadrature=, or sample the posterior."
    )
    finding = Finding("approximation", (), message)
    return finer, replace(solution, findings=(*solution.findings, finding))


def _error(finer: Problem, solution: Solution) -> tuple[float, float]:
    """How far a finer rule would move the estimates, in standard errors, and the maximum."""
    x, root = solution.point, solution.root
    used = root.any(axis=1)
    step = root[used] @ (finer.likelihood.score(x)[used] @ root[used])
    shift = np.max(np.abs(step) / np.linalg.norm(root[used], axis=1), initial=0)
    gap = abs(finer.likelihood.value(x) - solution.loglik)
    return float(np.nan_to_num(shift, nan=np.inf)), gap


def _switched(problem: Problem, laplace: Solution, accurate: Solution) -> list[Finding]:
    space, points = problem.space, n_points(marginal(problem).points)
    if not accurate.is_ordinary:
        return []
    se = np.linalg.norm(accurate.root, axis=1)
    with np.errstate(all="ignore"):
        shifts = np.where(se > 0, np.abs(laplace.point - accurate.point) / se, 0.0)
    least = min(_MATERIAL, shifts.max())
    names = [name for name, where in space.slices.items() if shifts[where].max() >= least]
    message = (
        f"The Laplace approximation is off here, by up to {shifts.max():.2g} standard errors in "
        f"{listing(names)} and {abs(laplace.loglik - accurate.loglik):.2g} in log-likelihood, so "
        f"this fit uses adaptive quadrature with {points} points. Pass quadrature=1 for Laplace."
    )
    labels = [label for name in names for label in space.layout[name].labels]
    return [Finding("quadrature", tuple(labels), message)]
