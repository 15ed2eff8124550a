"""Finds a variance that is infinite because its effects separate the data.

If the outcomes of every group are all alike, or ordered by the predictor, the marginal likelihood
tends to a limit as the variance grows. The Laplace approximation and Gauss-Hermite quadrature fall
away there instead, and so show a maximum that does not exist.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from ppmle.arrays import Array, Vector, replaced
from ppmle.findings import Finding
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.likelihood.marginal import legendre
from ppmle.model.response.declared import trials
from ppmle.optimize.infinite_variance import (
    STRIDE,
    Growth,
    coefficient_factors,
    followed,
    grown,
    moderate,
    unfollowed,
)
from ppmle.optimize.solution import Solution
from ppmle.problem.latent.quadrature import allows_legendre, marginal
from ppmle.problem.problem import Problem
from ppmle.tolerances import SEARCH_ERROR_LOGLIK

_FAR = 14.0  # On the log scale: a move that takes any link into its tails.
_ZERO = 1e-12  # A standardised effect below this is zero but for rounding.
_OFF_ZERO = 0.01  # What is put in its place: small, yet enough for a large variance to move.
_CERTAIN = -0.1  # A log probability that counts as certainty after a move of ``_FAR``.
# With this many trials for each effect, groups that are all alike are no accident of their size.
_REPLICATED = 1.5
# Every combination of moves is tried, for up to this many parameters of an effect's shape.
_MOST_SHAPES = 4


def separating_variances(problem: Problem, x: Vector, *, with_coefficients: bool) -> list[Growth]:
    """The variances whose growth, with the effects at their modes, makes no row less likely."""
    likelihood, objective = marginal(problem), problem.objective
    joint, box, n_effects = likelihood.joint, problem.box, objective.n_effects
    if joint.is_quadratic or not n_effects.any() or (mode := likelihood.mode(x)) is None:
        return []
    terms = joint.terms[: joint.hierarchy.n_data_terms]
    has_effect = np.concatenate([np.diff(term.dependence.indptr) > 0 for term in terms])
    # A group of mixed outcomes can have its mode at zero, where no variance would move it.
    effects = np.where(np.abs(mode.u) < _ZERO, _OFF_ZERO, mode.u)[joint.given.size :]

    def rows(point: Vector) -> Vector:
        u = np.append(point[joint.given], effects)
        try:
            return np.concatenate([term.at(point).rows(u) for term in terms])
        except IMPOSSIBLE:
            return np.array(-np.inf)

    is_coefficient = box.free & (n_effects == 0) & np.isinf(box.upper - box.lower)
    found = []
    with np.errstate(all="ignore"):
        before = rows(x)
        for j, sense in product(np.flatnonzero(n_effects).tolist(), (1, -1)):
            far = grown(objective, x, [Growth(j, sense, False)], _FAR)
            for factor in coefficient_factors(_FAR) if with_coefficients else [1.0]:
                gains = rows(box.clip(np.where(is_coefficient, factor * far, far))) - before
                if gains.min() > -SEARCH_ERROR_LOGLIK and gains.max() > SEARCH_ERROR_LOGLIK:
                    is_complete = bool((before + gains)[has_effect].min() > _CERTAIN)
                    found.append(Growth(j, sense, is_complete))
                    break
    return found


def infinite_spread(problem: Problem, x: Vector) -> Solution | None:
    """The limit for effects that have no scale, such as a Beta's, whose shapes set their spread.

    Each group must be certain at one end of its effect's range, and some move of the shapes must
    send the effects to both ends.
    """
    joint, shapes = marginal(problem).joint, np.flatnonzero(problem.objective.n_effects)
    if not allows_legendre(joint) or not 0 < shapes.size <= _MOST_SHAPES:
        return None
    n_data = joint.hierarchy.n_data_terms

    def at_ends(point: Vector, terms: slice) -> Array:
        """The log density of these terms in each cluster that has an effect, at either end."""
        given = [term.at(point) for term in joint.terms[terms]]
        ends = [joint.by_cluster(given, joint.cold_start + u, terms.start) for u in (-_FAR, _FAR)]
        return np.array(ends)[:, joint.cluster_of_latent]

    with np.errstate(all="ignore"), suppress(*IMPOSSIBLE):
        if at_ends(x, slice(0, n_data)).max(axis=0).min() < _CERTAIN:
            return None
        before = at_ends(x, slice(n_data, None))
        for senses in sorted(product((0, -1, 1), repeat=shapes.size), key=np.count_nonzero):
            growths = [Growth(int(j), s, True) for j, s in zip(shapes, senses, strict=True) if s]
            after = at_ends(grown(problem.objective, x, growths, STRIDE), slice(n_data, None))
            if (after > before).all() and all(_can_grow(problem, x, g) for g in growths):
                return _unfollowed(problem, x, growths)
    return None


def infinite_variance(problem: Problem, x: Vector) -> Solution | None:
    """The limit, if the likelihood is highest as some variance goes to infinity."""
    likelihood = marginal(problem)
    is_followed = likelihood.points == legendre.RULE
    growths = separating_variances(problem, x, with_coefficients=is_followed)
    if is_followed and not growths:
        # A warm start may be so near the limit that nothing is left to gain.
        start = moderate(problem.objective, x, [])
        growths = separating_variances(problem, start, with_coefficients=True)
    if not (growths := [growth for growth in growths if _can_grow(problem, x, growth)]):
        return None
    with np.errstate(all="ignore"):
        if allows_legendre(likelihood.joint) and not problem.conditions:
            accurate = replace(problem, likelihood=likelihood.with_points(legendre.RULE))
            return followed(accurate.objective, x, growths, likelihood.with_points(1))
        return _unfollowed(problem, x, growths)


def _can_grow(problem: Problem, x: Vector, growth: Growth) -> bool:
    """Whether no bound or constraint stops the variance. A precision's zero is no such bound."""
    j, end = growth.coordinate, growth.end(problem.objective, x)
    if problem.conditions and problem.conditions.slopes(x)[:, j].any():
        return False
    return not np.isfinite(end) or marginal(problem).joint.mode(replaced(x, j, end)) is None


def _unfollowed(problem: Problem, x: Vector, growths: list[Growth]) -> Solution | None:
    """A limit at which the likelihood cannot be computed. Only the variance is known: infinite."""
    n_effects, space = problem.objective.n_effects, problem.space
    graph = marginal(problem).joint.hierarchy.graph
    n_trials = (problem.nobs or 0) + sum((trials(term, graph) - 1).sum() for term in graph.terms)

    def is_replicated(j: int) -> bool:
        [own] = [at for at in space.slices.values() if at.start <= j < at.stop]
        return n_trials >= _REPLICATED * n_effects[j] / np.count_nonzero(n_effects[own])

    growths = [g for g in growths if g.is_complete and is_replicated(g.coordinate)]
    if not growths:
        return None
    message = (
        "Every group's outcomes are all alike, and no approximation to these effects' integral "
        "holds at so large a variance. The log-likelihood and the other estimates are unknown."
    )
    limit = unfollowed(problem.objective, x, growths)
    return replace(limit, findings=(Finding("approximation", (), message),))
