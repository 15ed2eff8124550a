"""Maximises a marginal likelihood, and checks the Laplace approximation against quadrature."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppmle.arrays import Seed, Vector
from ppmle.fitting.findings import Finding
from ppmle.fitting.hierarchy.modes import is_marginal, marginal
from ppmle.fitting.hierarchy.posing import with_points
from ppmle.fitting.hierarchy.searching import search
from ppmle.fitting.hierarchy.starting import marginal_start
from ppmle.fitting.problem import Problem
from ppmle.fitting.solution import SearchFailed, Solution, Trouble
from ppmle.wording import listing

# For each size of block, the rules that are tried in turn: each checks the one before.
_LADDERS = {1: (9, 21, 45, 91), 2: (5, 9, 15, 25), 3: (3, 5, 9), 4: (3, 5)}
# An error that matters, in standard errors or in log-likelihood, and one that is left alone.
_MATERIAL, _MATERIAL_LOGLIK, _NEGLIGIBLE = 0.1, 1.0, 0.01
_UNCHECKED = "The approximation was not checked, since the effects fall into no small blocks."


def solve_marginal(
    problem: Problem, initvals: Mapping[Any, Any] | None, starts: int | None, random_seed: Seed
) -> tuple[Problem, Solution]:
    """The maximum, and the problem that it solves. Raises ``SearchFailed``."""
    start, joint = marginal_start(problem, initvals), marginal(problem).joint
    ladder = () if joint.effects else _LADDERS.get(joint.largest_block, ())
    if "quadrature" in problem.options or joint.is_quadratic or not joint.hierarchy.latents:
        return problem, search(problem, start, starts, random_seed)
    if not ladder:
        problem = replace(problem, notes=(problem.notes[0], _UNCHECKED, *problem.notes[1:]))
        return problem, search(problem, start, starts, random_seed)
    try:
        laplace = search(problem, start, starts, random_seed)
    except SearchFailed:
        return _climb_ladder(problem, ladder, start, starts, random_seed)
    shift, gap = _error(with_points(problem, ladder[0]), laplace)
    is_ordinary = set(laplace.troubles) <= {Trouble.BOUND}
    if is_ordinary and shift < _MATERIAL and gap < _MATERIAL_LOGLIK:
        note = f"Quadrature would move no estimate by over {shift + 0.005:.2f} standard errors."
        return replace(problem, notes=(problem.notes[0], note, *problem.notes[1:])), laplace
    is_inside = is_ordinary and not laplace.troubles
    origin = laplace.point if is_inside else start
    finer, solution = _climb_ladder(problem, ladder, origin, starts, random_seed)
    remark = _switched(finer, laplace, solution)
    return finer, replace(solution, findings=(*solution.findings, *remark))


def points_of(problem: Problem) -> int | None:
    """The points of quadrature, 1 for Laplace, or None if the likelihood is exact."""
    if not is_marginal(problem):
        return None
    joint = marginal(problem).joint
    return None if joint.is_quadratic or not joint.hierarchy.latents else marginal(problem).points


def most_points(problem: Problem) -> int:
    """The finest rule that is ever chosen for effects tied together as these are."""
    joint = marginal(problem).joint
    return 1 if joint.effects else _LADDERS.get(joint.largest_block, (1,))[-1]


def solve_with_points(
    problem: Problem, solution: Solution, points: int
) -> tuple[Problem, Solution]:
    """The maximum under another rule, from that under this one. Raises ``SearchFailed``."""
    other = replace(with_points(problem, points), options={**problem.options, "quadrature": points})
    start = solution.point if solution.is_regular else marginal_start(other, None)
    return other, search(other, start, None, None)


def _climb_ladder(
    problem: Problem, ladder: tuple[int, ...], start: Vector, starts: int | None, random_seed: Seed
) -> tuple[Problem, Solution]:
    """Add points until still more would change nothing."""
    for points, more in zip(ladder, [*ladder[1:], ladder[-1] + 2], strict=True):
        finer = with_points(problem, points)
        finer = replace(finer, options={**problem.options, "quadrature": points})
        solution = search(finer, start, starts, random_seed)
        shift, gap = _error(with_points(problem, more), solution)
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
    space, points = problem.space, problem.options["quadrature"]
    if not set(accurate.troubles) <= {Trouble.BOUND}:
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
