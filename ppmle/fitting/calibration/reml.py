"""The REML variances of a normal model, and Satterthwaite's degrees of freedom for its mean."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

from ppmle.arrays import Array, Mask, Matrix, Vector, axes_of
from ppmle.fitting.calibration.degrees import Satterthwaite
from ppmle.fitting.covariance.covariance import Covariance
from ppmle.likelihood import differences
from ppmle.optimize.box import Box
from ppmle.optimize.refit import nearby_maximum
from ppmle.optimize.solution import SearchFailed, Solution
from ppmle.optimize.solve import solve_by_gradients
from ppmle.problem.latent.reml import effects_covariance, reml_problem, restricted_effects
from ppmle.problem.normal import NormalResponse
from ppmle.problem.problem import Problem, Solved

# In standard errors. A central difference over this step keeps four digits of the degrees of
# freedom, even where the information itself is differenced.
_STEP = 5e-3
_NO_SPREAD = 1e-8  # With errors scaled to 1, a singular value below this is the rounding of zero.
_OFF_BOUND = 0.3  # A variance that was on its bound starts this share of the way to the centre.
# With fewer rows REML takes no time. With more, it is skipped if it and t together could not widen
# an interval by this share: p coefficients and a variance on df widen it by (p + 2) / 2 df at most.
_MANY_ROWS, _NO_MATTER = 10_000, 0.005


@dataclass(frozen=True, eq=False)
class Reml:
    """The restricted likelihood and its maximum.

    The covariance, as in lmerTest, is ``of_mean`` for given variances beside that of the variances.
    """

    problem: Problem
    solution: Solution
    degrees: Satterthwaite
    in_spread: Mask

    @property
    def covariance(self) -> Covariance:
        factor = np.hstack([self.degrees.of_mean, self.degrees.of_spread])
        return Covariance(factor, degrees=self.degrees)

    @property
    def given_spread(self) -> Solved | None:
        """With the variances taken as known; None if the mean alone has no one plain maximum."""
        best, in_spread = self.solution, self.in_spread
        if best.flat[~in_spread].any() or not best.is_smooth or len(best.peaks) > 1:
            return None
        problem = replace(self.problem, box=self.problem.box.holding(in_spread, best.point))
        found = Solution.regular(best.point, best.loglik, self.degrees.of_mean, best.path[-1:])
        return problem, found.with_bounds(np.flatnonzero(problem.box.touching(best.point)))


def ample_df(problem: Problem, fitted: Solution, normal: NormalResponse) -> float | None:
    """Those of the least certain variance of a large fit, if so many that REML could not matter."""
    if problem.n_rows < _MANY_ROWS or not fitted.is_regular:
        return None
    box, x = problem.box, fitted.point
    # A change of this size could double a deviation, however that is declared.
    size = np.where(box.lower == 0, box.scale(x), np.minimum(np.abs(x), 1))
    size[problem.objective.is_log_variance] = 1.0
    for where in problem.objective.cholesky_factors:
        size[where] = x[where][box.bounded[where]].min(initial=size[where].max())
    with np.errstate(divide="ignore"):
        df = float(np.min((size / fitted.se)[normal.in_spread]) ** 2 / 2)
    return df if (normal.in_mean.sum() + 2) / df < 2 * _NO_MATTER else None


def reml_of(problem: Problem, fitted: Solution, normal: NormalResponse) -> Reml | None:
    """None if REML cannot integrate over the mean. Raises ``SearchFailed`` or ``ModelError``."""
    is_fitted = problem.options.reml
    problem = reml_problem(replace(problem, box=_without_aliases(problem.box, fitted, normal)))
    effects = restricted_effects(problem)
    is_whole = np.array_equal(effects, normal.in_mean & problem.box.free)
    if (effects & normal.in_spread).any() or not (is_whole or problem.latents.names):
        return None
    is_free = is_whole and not problem.conditions
    best = fitted if is_fitted else None
    if is_free and not best and fitted.is_regular and len(fitted.peaks) < 2:
        best = _nearby(problem, fitted, normal)
    best = best or _searched(problem, fitted)
    if not np.isfinite(best.loglik):
        raise SearchFailed("the restricted likelihood has no maximum", best.point, best.loglik)
    if is_free and not problem.box.touching(best.point)[effects].any():
        basis, covariance = axes_of(effects), partial(effects_covariance, problem)
    else:
        basis = _spanned(best.cov_factor, normal.in_mean)
        covariance = partial(_inverse_information, problem, basis)
    root = _root(covariance(best.point), best.point)
    of_spread = _spanned(best.cov_factor, normal.in_spread)

    def whitened(x: Vector) -> Matrix:
        half = linalg.solve_triangular(root, covariance(x), lower=True, check_finite=False)
        return linalg.solve_triangular(root, half.T, lower=True, check_finite=False)

    changes = _slopes(whitened, problem.box, best.point, of_spread, root.shape)
    degrees = Satterthwaite(basis @ root, of_spread, np.moveaxis(changes, -1, 0))
    return Reml(problem, best, degrees, normal.in_spread)


def _without_aliases(box: Box, fitted: Solution, normal: NormalResponse) -> Box:
    """REML needs a design of full rank, so one coefficient of each collinear set is held."""
    lines = fitted.flat[:, ~fitted.flat[~normal.in_mean].any(axis=0)]
    if not lines.size:
        return box
    return box.holding(linalg.qr(lines.T, pivoting=True)[2][: lines.shape[1]], fitted.point)


def _nearby(problem: Problem, fitted: Solution, normal: NormalResponse) -> Solution | None:
    """The maximum from a few gradients, whatever the number of coefficients, if it is near."""
    if (peak := nearby_maximum(problem.objective, fitted)) is None:
        return None
    x, basis = peak.point, _spanned(fitted.cov_factor, normal.in_spread)
    effects = axes_of(restricted_effects(problem))
    of_mean = effects @ _root(effects_covariance(problem, x), x)
    slopes = _slopes(problem.likelihood.score, problem.box, x, basis, x.shape)
    # The coefficients follow the variances, which leaves those less information.
    following = of_mean.T @ slopes
    information = -differences.symmetrised(basis.T @ slopes) - following.T @ following
    try:
        factor = linalg.inv(linalg.cholesky(information))
    except ValueError:
        return None
    of_spread = (basis + of_mean @ following) @ factor
    return Solution.regular(
        x, peak.loglik, np.hstack([of_mean, of_spread]), (*fitted.path, (x, peak.loglik))
    )


def _searched(problem: Problem, fitted: Solution) -> Solution:
    box = problem.box
    # A variance that ran off, or is zero, has no slope to lead a search back.
    has_stuck = box.free & ((fitted.limit != fitted.point) | box.touching(fitted.point))
    start = box.clip(np.where(has_stuck, fitted.path[0][0], fitted.point))
    return solve_by_gradients(problem.objective, box.interior(start, _OFF_BOUND), None, None)


def _root(covariance: Matrix, x: Vector) -> Matrix:
    try:
        return linalg.cholesky(covariance, lower=True)
    except ValueError:
        raise SearchFailed("the coefficients have no covariance", x, np.nan) from None


def _inverse_information(problem: Problem, basis: Matrix, x: Vector) -> Matrix:
    return np.linalg.inv(problem.likelihood.expand(x, basis).information)


def _spanned(cov_factor: Matrix, which: Mask) -> Matrix:
    """A factor of these coordinates' own covariance, with no more columns than it needs."""
    own = np.where(which[:, None], cov_factor, 0.0)
    se = np.linalg.norm(own, axis=1)
    _, sizes, directions = np.linalg.svd(own[se > 0] / se[se > 0, None], full_matrices=False)
    return own @ directions[sizes > _NO_SPREAD].T


def _slopes(
    function: Callable[[Vector], Array], box: Box, x: Vector, basis: Matrix, shape: tuple[int, ...]
) -> Array:
    inside = differences.restricted(function, box.contains, shape)
    return differences.jacobian(inside, x, basis, _STEP, differences.SECOND_ORDER)
