"""A smaller fit as a hypothesis about a larger one, so that both ways to test it agree."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import linalg, optimize

from ppmle.arrays import Vector, axes_of, replaced
from ppmle.errors import ModelError
from ppmle.fitting.calibration.contrasts import Combination
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses.calibration import extra_coordinates
from ppmle.inference.hypotheses.null import Null
from ppmle.likelihood.vector_function import Coordinates
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem
from ppmle.tolerances import SEARCH_ERROR_LOGLIK, TIED_LOGLIK

_MOST_STEPS = 30
_SPANNED = 1e-4  # Scores that others give to within this share of their size lie in their span.


def as_null(large: Fit, small: Fit, words: str) -> tuple[Null, Solution] | None:
    """The hypothesis and the maximum under it, in the larger fit's coordinates, if found."""
    problem, fitted = large.require_model("A test")
    inner, restricted = small.require_model("A test")
    df, found = large.n_params - small.n_params, None
    with suppress(ModelError, ValueError), np.errstate(all="ignore"):
        found = _by_name(problem, fitted, small, df) or _by_rows(problem, fitted, inner, restricted)
    if found is None or len(found[0]) != df:
        return None
    stated, x = found
    under = replace(problem, conditions=stated + problem.conditions)
    if isinstance(stated.function, Coordinates):
        under = replace(problem, box=problem.box.holding(stated.function.which, x))
    null = Null(words, stated, under, large, problem, fitted, np.zeros(x.size, dtype=bool))
    return null, Solution.regular(x, restricted.loglik, np.zeros((x.size, 0)))


def _by_name(
    problem: Problem, fitted: Solution, small: Fit, df: int
) -> tuple[Conditions, Vector] | None:
    """The parameters that the smaller fit lacks are 0, or else 1 if they are positive."""
    space, extra = problem.space, extra_coordinates(problem, small)
    if extra.size != df:
        # A vector may have lost its last elements. The likelihood shows below whether it has.
        is_shared = np.isin(space.layout.labels, np.array(small.layout.labels)[~small.is_fixed])
        extra = np.intersect1d(space.coordinate_of[~is_shared], extra)
    if extra.size != df:
        return None
    known = dict(zip(small.layout.labels, small.estimates.value, strict=True))
    pairs = zip(space.layout.labels, space.natural(fitted.point), strict=True)
    x = space.coordinates(np.array([known.get(label, own) for label, own in pairs]))
    for values in (x, np.zeros(x.size), problem.box.centre):
        point = problem.box.clip(replaced(x, extra, values[extra]))
        if abs(problem.likelihood.value(point) - small.loglik) < SEARCH_ERROR_LOGLIK:
            return Conditions(Coordinates(extra), point[extra], point[extra], ("",) * df), point
    return None


def _by_rows(
    problem: Problem, fitted: Solution, inner: Problem, restricted: Solution
) -> tuple[Conditions, Vector] | None:
    """The point that gives each row the smaller fit's likelihood, and the tangent plane there."""
    if problem.conditions or not (fitted.is_regular and restricted.is_regular and problem.has_rows):
        return None
    likelihood, basis = problem.likelihood, fitted.cov_factor
    wanted = inner.likelihood.pointwise(restricted.point)

    def at(z: Vector) -> Vector:
        return problem.box.moved(fitted.point, basis @ z)

    def slopes(z: Vector) -> np.ndarray:
        stretch = problem.box.slopes(at(z))[0] / problem.box.slopes(fitted.point)[0]
        return np.nan_to_num(likelihood.scores(at(z)) * stretch) @ basis

    start = np.zeros(basis.shape[1])
    end = optimize.least_squares(
        lambda z: likelihood.pointwise(at(z)) - wanted, start, slopes, max_nfev=_MOST_STEPS
    )
    if not np.abs(end.fun).max() < TIED_LOGLIK:
        return None
    x, free = at(end.x), axes_of(problem.box.free)
    own = np.nan_to_num(likelihood.scores(x)) @ basis
    others = np.nan_to_num(inner.likelihood.scores(restricted.point)) @ restricted.cov_factor
    mixes, _, rank, _ = np.linalg.lstsq(own, others)
    if rank < start.size or np.abs(own @ mixes - others).max() > _SPANNED * np.abs(others).max(
        initial=0
    ):
        return None
    normals = (free @ linalg.null_space((basis @ mixes).T @ free)).T
    function = Combination(Coordinates(np.arange(x.size)), normals)
    return Conditions(function, normals @ x, normals @ x, ("",) * len(normals)), x
