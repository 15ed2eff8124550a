"""Maximises a marginal likelihood, and checks the Laplace approximation against quadrature."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from operator import sub
from typing import Any

import numpy as np

from ppmle.arrays import Vector, masked_names
from ppmle.errors import ModelError
from ppmle.findings import Finding
from ppmle.likelihood.marginal import legendre
from ppmle.likelihood.marginal.marginal import Rule, n_points
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.model.labels import name_of
from ppmle.model.latent.variances import latent_variances
from ppmle.optimize.box import Box
from ppmle.optimize.repair import repaired
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import Approach
from ppmle.optimize.troubles import Trouble
from ppmle.problem.latent.closed_forms import with_closed_forms
from ppmle.problem.latent.decorrelation import decorrelation
from ppmle.problem.latent.interface import Latents
from ppmle.problem.latent.quadrature import (
    MATERIAL_LOGLIK,
    MATERIAL_SHIFT,
    allows_legendre,
    finer_rules,
    is_tied,
    marginal,
    with_rule,
)
from ppmle.problem.latent.sampled_check import checked_by_sampling
from ppmle.problem.latent.searches import DecorrelatedSearch, Search
from ppmle.problem.latent.separation import infinite_spread, infinite_variance, separating_variances
from ppmle.problem.problem import Problem, Solved
from ppmle.problem.starts import Starts, first_point, usable_start
from ppmle.text.wording import listing

# Below this shift, in standard errors, and this change in log-likelihood, a rule has settled.
_SETTLED_SHIFT, _SETTLED_LOGLIK = 0.01, 0.05

# The log of a pivot over its diagonal entry. A share of 2e-12 is what rounding leaves of zero.
_LEAST_LOG_PIVOT = -27.0


def solve_marginal(problem: Problem, starts: Starts) -> Solved:
    """The maximum, and the problem that it solves. Raises ``SearchFailed``."""
    search, start = Search(starts), marginal_start(problem, starts.initvals)
    if decorrelated := decorrelation(problem, start):
        search = DecorrelatedSearch(starts, decorrelated[0])
        start = decorrelated[1] if starts.initvals is None else start
    if (likelihood := marginal(problem)).kernel:
        spread = replace(problem, variances=latent_variances(likelihood.joint.hierarchy))
        if limit := infinite_spread(spread, start):
            return spread, limit
    if problem.latents.n_points is None:
        return problem, search.solve(problem.objective, start)
    if separated := _if_separated(problem, start, search):
        return separated
    # Effects that separate the data only along with the coefficients show once those have grown.
    approached = None if problem.space.discrete.any() else search.approach(problem.objective, start)
    near = approached.path[-1][0] if approached and not problem.conditions else None
    if near is not None and (separated := _if_separated(problem, near, search)):
        return separated
    solved, solution = _approximated(problem, start, search, approached)
    if marginal(solved).points != 1 and (
        separated := _if_separated(problem, solution.point, search)
    ):
        return separated
    is_unchecked = is_tied(marginal(problem).joint) and not problem.options.quadrature
    return checked_by_sampling(solved, solution) if is_unchecked else (solved, solution)


def _if_separated(problem: Problem, x: Vector, search: Search) -> Solved | None:
    """Where the effects separate the data, the usual approximations cannot be trusted."""
    has_legendre = allows_legendre(marginal(problem).joint)
    if not separating_variances(problem, x, with_coefficients=has_legendre):
        return None if (limit := infinite_spread(problem, x)) is None else (problem, limit)
    accurate = with_rule(problem, legendre.RULE) if has_legendre else problem
    if (limit := infinite_variance(accurate, x)) is not None:
        return accurate, limit
    if accurate is problem or problem.options.quadrature:
        return None
    # The variance is finite or bounded, but may still be too large for Gauss-Hermite nodes.
    return accurate, search.solve(replace(accurate, variances=()).objective, x)


def _approximated(
    problem: Problem, start: Vector, search: Search, approached: Approach | None
) -> Solved:
    """The maximum by the rule that was asked for, or else by the coarsest that is accurate."""
    joint = marginal(problem).joint
    rules: tuple[Rule, ...] = finer_rules(joint)
    if problem.options.quadrature or not rules:
        return problem, search.solve(problem.objective, start, approached)
    if allows_legendre(joint) and legendre.has_normal_effects(joint, start):
        # At a very large variance, Gauss-Hermite rules can agree and all be wrong.
        rules = (*rules[:-1], legendre.RULE)
    try:
        laplace = search.solve(problem.objective, start, approached)
    except SearchFailed:
        return _refined(problem, rules, start, search)
    is_attained = laplace.has_only(Trouble.BOUND, Trouble.LINE, Trouble.RIDGE)
    if is_attained and (shift := _shift_if_immaterial(problem, rules, laplace)) is not None:
        return replace(problem, approximation_error=shift), laplace
    origin = laplace.point if laplace.is_regular else start
    # Where Laplace's profiles showed a single maximum, finer rules need not look for another.
    is_single = laplace.has_only(Trouble.LINE) and len(laplace.peaks) < 2
    variances = () if is_single else problem.variances
    finer, solution = _refined(replace(problem, variances=variances), rules, origin, search)
    finer = replace(finer, variances=problem.variances)
    return finer, _with_switch_noted(finer, laplace, solution)


def _shift_if_immaterial(
    problem: Problem, rules: tuple[Rule, ...], laplace: Solution
) -> float | None:
    """By the first rule that has settled. A coarse one can be as far off as Laplace's."""
    for rule, finer in pairwise(rules):
        shift, gap = _error(checking := with_rule(problem, rule), laplace)
        if not (shift < MATERIAL_SHIFT and gap < MATERIAL_LOGLIK):
            return None
        values = (
            each.likelihood.value(laplace.point) for each in (checking, with_rule(problem, finer))
        )
        if abs(sub(*values)) < _SETTLED_LOGLIK:
            return shift
    return None


def _refined(problem: Problem, rules: tuple[Rule, ...], start: Vector, search: Search) -> Solved:
    """Add points until still more would change nothing."""
    beyond = last if (last := rules[-1]) == legendre.RULE else last + 2
    for points, more in zip(rules, [*rules[1:], beyond], strict=True):
        finer = with_rule(problem, points)
        solution = search.solve(finer.objective, start)
        shift, gap = (0, 0) if more == points else _error(with_rule(problem, more), solution)
        if shift < _SETTLED_SHIFT and gap < _SETTLED_LOGLIK:
            return finer, solution
        start = solution.point if solution.is_regular else start
    message = (
        f"Even quadrature with {points} points has not settled. Two more would move an estimate by "
        f"{shift:.2g} standard errors and the log-likelihood by {gap:.2g}, and the whole error may "
        "be several times that. Sample the posterior if that matters."
    )
    finding = Finding("approximation", (), message)
    return finer, replace(solution, findings=(*solution.findings, finding))


def _error(finer: Problem, solution: Solution) -> tuple[float, float]:
    """How far a finer rule would move the estimates, in standard errors, and the maximum.

    The shift is the greatest of any function of them, so that no choice of coordinates hides it.
    """
    x, cov_factor = solution.point, solution.cov_factor
    used = cov_factor.any(axis=1)
    shift = np.linalg.norm(finer.likelihood.score(x)[used] @ cov_factor[used])
    gap = abs(finer.likelihood.value(x) - solution.loglik)
    return float(np.nan_to_num(shift, nan=np.inf)), gap


def _with_switch_noted(problem: Problem, laplace: Solution, accurate: Solution) -> Solution:
    """The accurate solution, with a finding that says how far off Laplace's was."""
    space, points = problem.space, n_points(marginal(problem).points)
    if not accurate.is_ordinary:
        return accurate
    moves, se = np.abs(laplace.point - accurate.point), accurate.se
    shifts = moves / np.where(se > 0, se, np.inf)
    names = masked_names(space.slices, shifts >= min(MATERIAL_SHIFT, shifts.max()))
    message = (
        f"The Laplace approximation is off here, by up to {shifts.max():.2g} standard errors in "
        f"{listing(names)} and {abs(laplace.loglik - accurate.loglik):.2g} in log-likelihood, so "
        f"this fit uses adaptive quadrature with {points} points. Pass quadrature=1 for Laplace."
    )
    labels = tuple(label for name in names for label in space.layout[name].labels)
    return replace(accurate, findings=(*accurate.findings, Finding("quadrature", labels, message)))


def marginal_start(problem: Problem, initvals: Mapping[Any, Any] | None) -> Vector:
    graph, space, likelihood = problem.graph, problem.space, marginal(problem)
    latents = likelihood.joint.hierarchy.latents
    if isinstance(initvals, Mapping):
        # The latents are found anew at every point, so a sampler's start for them does no harm.
        initvals = {k: v for k, v in initvals.items() if name_of(k) not in latents}
    x, chosen = first_point(space, problem.initial, problem.box, initvals)
    x = problem.box.clip(x)
    _require_full_rank(problem, x)
    if np.isfinite(likelihood.value(x)):
        return with_closed_forms(problem, x, chosen)
    # The joint density can say which data are at fault, and otherwise shows a way out.
    whole = graph.space
    joint = Problem(graph, whole, ModelLikelihood(graph), Box(*whole.box), Latents, graph.nobs)
    found = usable_start(joint, initvals)
    moved = problem.box.clip(np.concatenate([found[whole.slices[n]] for n in space.slices]))
    movable = problem.box.fixing(chosen, moved[chosen])
    if (start := repaired(likelihood, moved, movable, lambda _: 1)) is None:
        raise ModelError(
            f"No parameter values were found at which {listing(latents)} have a single mode to "
            "integrate around. Check that each has a proper distribution and that no scale in "
            "fixed= is zero, or give a start with initvals=."
        )
    return start


def _require_full_rank(problem: Problem, x: Vector) -> None:
    likelihood = marginal(problem)
    joint, held = likelihood.joint, likelihood.held
    if not likelihood.restricted.any() or (mode := likelihood.mode(x)) is None:
        return
    diagonal = mode.information[joint.plan.diagonal]
    factor = joint.factor(mode.information, held)
    with np.errstate(all="ignore"):
        pivots = None if factor is None else (factor.log_pivots - np.log(diagonal))[~held]
    # Unless the density is Gaussian, a failure to factor may be this point's alone.
    if joint.is_quadratic if pivots is None else pivots.min() < _LEAST_LOG_PIVOT:
        raise ModelError(
            f"REML needs fixed effects that the data determine, but {listing(joint.effects)} "
            "are collinear. Fit with reml=False to see which, then drop one or hold it with fixed=."
        )
