"""Whether draws can have come from a given posterior, by Stein's identities.

Under any smooth density the score s has mean zero, and s·(u - ū) has mean minus one. Neither
needs the normalising constant, or anything that a particular sampler records.
"""

import numpy as np

from ppmle.arrays import Array, Mask, Matrix
from ppmle.model.space import Space
from ppmle.model.support import charts
from ppmle.posterior.draws.diagnostics import critical_multiple, mcse
from ppmle.posterior.priors.factors import Priors

# The score is heavy-tailed, so a bias must exceed this many more Monte Carlo errors than usual.
_EXTRA_ERRORS = 2.0
_SLACK = 0.1  # A bias of fewer standard deviations than this is too small to matter.
# The same with random effects, whose approximate integral is itself a little off.
_MARGINAL_SLACK = 0.35
# With fewer draws for each coordinate, the scores' correlations are too noisy to use.
_DRAWS_PER_COORDINATE = 20
_FEWEST_DRAWS = 300  # With fewer draws, a skewed posterior's own draws sometimes fail.
# Draws in single precision may be outside a bound by this share of their size.
_ROUNDING = 1e-6
_AFFINE_CHARTS = (charts.Interval, charts.CholeskyFactor, charts.ZeroSum)


def fails_stein_test(priors: Priors, points: Array) -> Mask:
    """The coordinates in which the draws plainly do not follow the likelihood times the priors."""
    problem, flat = priors.problem, points.reshape(-1, points.shape[-1])
    box, error = problem.box, _ROUNDING * np.abs(flat).max(0, where=np.isfinite(flat), initial=0)
    outside = ~((box.lower - error <= flat) & (flat <= box.upper + error)).all(axis=0)
    has_jumps = priors.baseline.solution.jumping.size
    if outside.any() or has_jumps or priors.hyperparameters or priors.has_boundaries:
        return outside
    u = box.unconstrain(flat)
    tested = _affine_coordinates(problem.space) & np.isfinite(u).all(axis=0)
    tested[tested] = np.ptp(u[:, tested], axis=0) > 0
    if not tested.any() or len(flat) < _FEWEST_DRAWS:
        return outside
    with np.errstate(all="ignore"):
        # The score on the unconstrained scale, with the term of the Jacobian.
        first, second = box.slopes(flat)
        scores = np.array([priors.posterior.score(x) for x in flat]) * first + second / first
    if not np.isfinite(scores[:, tested]).all():
        return outside
    u, sd = u[:, tested], u[:, tested].std(axis=0)
    offsets, spreads = _residuals(scores[:, tested] * sd, (u - u.mean(axis=0)) / sd)
    slack = _MARGINAL_SLACK if problem.latents.names else _SLACK
    chains = points.shape[0]
    outside[tested] = _is_biased(offsets, chains, slack) | _is_biased(spreads, chains, 2 * slack)
    return outside


def _affine_coordinates(space: Space) -> Mask:
    """The continuous coordinates that move the natural values in a straight line."""
    mask = np.zeros(space.size, dtype=bool)
    for p in space.parameters:
        if isinstance(p.chart, charts.MovingInterval | charts.Transformed):
            return np.zeros_like(mask)
        is_open = isinstance(p.chart, charts.Ordered) and np.isinf(p.chart.box[1]).all()
        mask[space.slices[p.name]] = is_open or type(p.chart) in _AFFINE_CHARTS
    return mask


def _residuals(scores: Matrix, z: Matrix) -> tuple[Matrix, Matrix]:
    """Two statistics of each draw that have mean zero, in units that do not depend on scale."""
    spread = np.atleast_2d(np.cov(scores, rowvar=False))
    if len(z) < _DRAWS_PER_COORDINATE * z.shape[1]:
        spread = np.diag(spread.diagonal())
    # Newton's step shows an error along a ridge, which the raw score would drown in noise.
    inverse = np.linalg.pinv(spread, hermitian=True)
    steps = scores @ inverse
    with np.errstate(all="ignore"):
        return steps, steps * z / inverse.diagonal() + 1


def _is_biased(residuals: Matrix, chains: int, slack: float) -> Mask:
    errors = mcse(residuals.reshape(chains, -1, residuals.shape[1]))
    multiple = critical_multiple(residuals.shape[1]) + _EXTRA_ERRORS
    return np.abs(residuals.mean(axis=0)) > np.maximum(slack, multiple * errors)
