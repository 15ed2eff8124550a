"""Whether draws can have come from a given posterior, by Stein's identities.

Under any smooth density the score s has mean zero, and s·(u - ū) has mean minus one. Neither
needs the normalising constant, or anything that a particular sampler records.
"""

import numpy as np

from ppmle.arrays import Array, Mask, Matrix
from ppmle.posterior.draws import montecarlo
from ppmle.posterior.draws.scales import independently_charted
from ppmle.posterior.priors.baseline import Baseline
from ppmle.posterior.priors.factors import Priors

# The score is heavy-tailed, so its errors are less sure than those of a mean.
_EXTRA_ERRORS = 2.0
# What is too small to matter, in standard deviations. An integral that was approximated is
# itself a little off.
_SLACK, _MARGINAL_SLACK = 0.1, 0.35
_DRAWS_PER_COORDINATE = 20
# With fewer draws, a skewed posterior's own draws sometimes fail.
_FEWEST_DRAWS = 300


def contradicted(baseline: Baseline, priors: Priors, points: Array) -> Mask:
    """The coordinates in which the draws plainly do not follow the likelihood times the priors."""
    problem, flat = baseline.problem, points.reshape(-1, points.shape[-1])
    box = problem.box
    outside = ~((box.lower - 1e-6 <= flat) & (flat <= box.upper + 1e-6)).all(axis=0)
    has_jumps = baseline.solution.jumping.size
    if outside.any() or has_jumps or priors.held or priors.has_boundaries:
        return outside
    u = box.unconstrain(flat)
    tested = independently_charted(problem) & np.isfinite(u).all(axis=0)
    tested[tested] = np.ptp(u[:, tested], axis=0) > 0
    if not tested.any() or len(flat) < _FEWEST_DRAWS:
        return outside
    with np.errstate(all="ignore"):
        first, second = box.slopes(flat)
        scores = np.array([priors.posterior.score(x) for x in flat]) * first + second / first
    if not np.isfinite(scores[:, tested]).all():
        return outside
    u, sd = u[:, tested], u[:, tested].std(axis=0)
    offsets, spreads = _residuals(scores[:, tested] * sd, (u - u.mean(axis=0)) / sd)
    slack = _MARGINAL_SLACK if problem.latents.names else _SLACK
    chains = points.shape[0]
    outside[tested] = _is_off(offsets, chains, slack) | _is_off(spreads, chains, 2 * slack)
    return outside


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


def _is_off(residuals: Matrix, chains: int, slack: float) -> Mask:
    errors = montecarlo.mcse(residuals.reshape(chains, -1, residuals.shape[1]))
    multiple = montecarlo.noise_multiple(residuals.shape[1]) + _EXTRA_ERRORS
    return np.abs(residuals.mean(axis=0)) > np.maximum(slack, multiple * errors)
