"""Checks by importance sampling an integral that no grid of quadrature can check."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector, masked_names
from ppmle.findings import Finding
from ppmle.likelihood.marginal.importance import SampledError, affordable_pairs, sampled_error
from ppmle.optimize.solution import Solution
from ppmle.problem.latent.quadrature import MATERIAL_LOGLIK, MATERIAL_SHIFT, marginal
from ppmle.problem.problem import Problem, Solved
from ppmle.text.wording import listing

_LEAST_PAIRS = 12  # With fewer, the estimate's own error cannot be judged.
_SCREENING_SHARE = 6  # A first look takes one draw in this many.
_STEP = 0.2  # In standard errors: the step over which the error's slope is taken.
_MOST_SLOPES = 6  # Beyond this many parameters, only the variances are examined.
_SURE = 2.0  # A sampled figure is known to within this many of its standard errors.
# A sampling error above this means that a few draws have all the weight.
_USELESS = 0.5


def checked_by_sampling(problem: Problem, solution: Solution) -> Solved:
    """With a finding if the error is material, and else with its bound or with NaN for unknown."""
    unknown, likelihood = replace(problem, approximation_error=np.nan), marginal(problem)
    pairs, x = affordable_pairs(likelihood), solution.point
    if pairs < _LEAST_PAIRS or likelihood.joint.effects or np.isinf(solution.limit).any():
        return unknown, solution
    # The error changes over a standard error by no more than about its own size.
    first = sampled_error(likelihood, x, max(pairs // _SCREENING_SHARE, _LEAST_PAIRS))
    if (bound := _at_most(first)) < MATERIAL_SHIFT:
        return replace(problem, approximation_error=bound), solution
    error = sampled_error(likelihood, x, pairs)
    if not error.se < _USELESS and not _is_material(error, MATERIAL_LOGLIK):
        return unknown, solution
    shifts = {j: _shift(problem, solution, j, error) for j in _examined(problem, solution)}
    moved = {j: shift for j, shift in shifts.items() if _is_material(shift, MATERIAL_SHIFT)}
    if moved or _is_material(error, MATERIAL_LOGLIK):
        findings = (*solution.findings, _finding(problem, error, moved))
        return replace(problem, approximation_error=None), replace(solution, findings=findings)
    bound = float(np.max([_at_most(shift) for shift in shifts.values()], initial=0))
    return replace(problem, approximation_error=bound), solution


def _at_most(error: SampledError) -> float:
    return abs(error.value) + _SURE * error.se


def _is_material(error: SampledError, size: float) -> bool:
    return abs(error.value) > max(size, _SURE * error.se)


def _examined(problem: Problem, solution: Solution) -> list[int]:
    """The coordinates whose shifts are found, with the variances first."""
    is_variance = problem.space.mask(*(variance.name for variance in problem.variances))
    order = [j for j in np.argsort(~is_variance, kind="stable").tolist() if solution.se[j] > 0]
    return order[:_MOST_SLOPES]


def _shift(problem: Problem, solution: Solution, j: int, error: SampledError) -> SampledError:
    """In standard errors, how far the exact likelihood would move one coordinate."""
    factor, x = solution.cov_factor, solution.point
    direction: Vector = factor @ factor[j] / solution.se[j]
    steps = (_STEP, -_STEP, _STEP / 20, -_STEP / 20)
    inside = (h for h in steps if (problem.box.clip(y := x + h * direction) == y).all())
    if (step := next(inside, None)) is None:
        return SampledError(np.nan, error.influences)
    there = sampled_error(marginal(problem), x + step * direction, error.influences.size)
    return error.slope_to(there, step)


def _finding(problem: Problem, error: SampledError, moved: dict[int, SampledError]) -> Finding:
    space = problem.space
    names = masked_names(space.slices, np.isin(np.arange(space.size), list(moved)))
    side = "low" if error.value > 0 else "high"
    message = (
        f"The integral over {listing(problem.latents.names)} is only approximate. By importance "
        f"sampling, the log-likelihood is {abs(error.value):.2g} (± {_SURE * error.se:.1g}) "
        f"too {side}"
    )
    if moved:
        largest = max(abs(shift.value) for shift in moved.values())
        message += f", and the exact one would move {listing(names)} by up to {largest:.2g} "
        message += "standard errors"
    labels = tuple(label for name in names for label in space.layout[name].labels)
    return Finding("approximation", labels, f"{message}. If that matters, sample the posterior.")
