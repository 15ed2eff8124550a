"""The distributions that points are drawn from, and how they are fitted to weighted points."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy  # Its stats take longer to import than most posteriors to draw, so wait for a use.
from scipy.special import gammaincinv, gammaln, logsumexp, ndtri, softmax, stdtrit

from ppmle.arrays import Matrix, Vector
from ppmle.optimize.box import Box
from ppmle.posterior.sampling.weights import effective_size

FEW_DIMENSIONS = 3  # In so few, evenly spread points are far more exact than random ones.
# In more dimensions a t needs as many degrees of freedom, to keep its mass near.
_LEAST_FREEDOM = 5
WIDE_FREEDOM = 2.0  # That of a proposal whose job is to reach far.
_MOST_PARTS, _EM_STEPS = 4, 12
_POINTS_PER_PART = 15  # Effective points for each dimension of each part of a mixture.
_POWERS = np.geomspace(16, 0.01, 32)
_WIDEST_STEP = 2.0  # One regression changes a proposal's scale by at most this factor.


@dataclass(frozen=True, eq=False)
class Proposal:
    """A multivariate t on the log and logit scales of a box, with ``factor`` as its scale."""

    box: Box
    centre: Vector
    factor: Matrix
    freedom: float

    @classmethod
    def around(cls, box: Box, centre: Vector, factor: Matrix) -> "Proposal":
        return cls(box, centre, factor, max(_LEAST_FREEDOM, centre.size))

    def draw(self, count: int, rng: np.random.Generator) -> Matrix:
        """Evenly spread points, on the unconstrained scale. ``count`` is a power of two."""
        size, freedom = self.centre.size, self.freedom
        if size <= FEW_DIMENSIONS:
            sobol = scipy.stats.qmc.Sobol(size, seed=rng)
            # Half a step of the sequence keeps the points off the faces of its cube.
            cube = sobol.random(count) + 0.5 ** (sobol.bits + 1)
            # Each coordinate given the earlier ones is a t, which saves the cube a dimension.
            z = np.zeros(cube.shape)
            for k in range(size):
                scale = np.sqrt((freedom + (z**2).sum(axis=1)) / (freedom + k))
                z[:, k] = scale * stdtrit(freedom + k, cube[:, k])
        else:
            # A Latin hypercube: each coordinate has one point in each of ``count`` equal strata.
            strata = rng.permuted(np.tile(np.arange(count), (size + 1, 1)), axis=1).T
            cube = (strata + rng.random(strata.shape)) / count
            z = ndtri(cube[:, :-1]) * np.sqrt(freedom / 2 / gammaincinv(freedom / 2, cube[:, -1:]))
        return self.centre + z @ self.factor.T

    def whitened(self, u: Matrix) -> Matrix:
        return (u - self.centre) @ self._inverse.T

    def log_density(self, u: Matrix) -> Vector:
        z, size, freedom = self.whitened(u), self.centre.size, self.freedom
        constant = gammaln((freedom + size) / 2) - gammaln(freedom / 2) - self.log_volume
        fall = (freedom + size) / 2 * np.log1p(np.einsum("ij,ij->i", z, z) / freedom)
        return constant - size / 2 * np.log(np.pi * freedom) - fall

    def moved(self, shift: Vector, scale: Matrix) -> "Proposal":
        """Both are in its own whitened coordinates."""
        return replace(self, centre=self.centre + self.factor @ shift, factor=self.factor @ scale)

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1])

    @cached_property
    def _inverse(self) -> Matrix:
        units = np.linalg.norm(self.factor, axis=1)
        return np.linalg.inv(self.factor / units[:, None]) / units


def by_regression(proposal: Proposal, u: Matrix, log_density: Vector) -> Proposal:
    """With the centre and overall scale of a round normal fitted to the target's log density.

    The points are its own draws. This needs no weights, and so works in many dimensions, where a
    few points would have them all.
    """
    z = proposal.whitened(u[is_finite := np.isfinite(log_density)])
    design = np.column_stack([np.ones(len(z)), z, -(z**2).sum(axis=1) / 2])
    gram, right = design.T @ design, design.T @ log_density[is_finite]
    _, *slopes, precision = np.linalg.lstsq(gram, right)[0]
    limited = np.clip(precision, _WIDEST_STEP**-2, np.inf)
    scale = max(limited**-0.5, 1 / _WIDEST_STEP)
    return proposal.moved(np.array(slopes) / limited, scale * np.eye(len(slopes)))


def by_moments(
    base: Proposal, u: Matrix, log_weights: Vector, is_for_tail: bool, rng: np.random.Generator
) -> list[tuple[Proposal, float]]:
    """A mixture fitted by EM, with each part's share, to add to the points that there are.

    High powers of the weights mark what those points cover worst, and low ones are steadier. The
    highest that leaves enough points is used, and few are enough if only the weights' tail is at
    fault. Covariances shrink to the base's, since few points fix one.
    """
    size, is_weighty = base.centre.size, np.isfinite(log_weights)
    z, log_weights = base.whitened(u[is_weighty]), log_weights[is_weighty]
    needed = 2 * _POINTS_PER_PART * (size + 1) + (
        0 if is_for_tail else effective_size(log_weights) / 3
    )
    power = next((p for p in _POWERS if effective_size(p * log_weights) >= needed), _POWERS[-1])
    count, weights = effective_size(power * log_weights), softmax(power * log_weights)
    z, weights = z[(kept := weights > 1e-3 / len(weights))], weights[kept]
    n_parts = int(np.clip(count // (_POINTS_PER_PART * (size + 1) + size**2), 1, _MOST_PARTS))
    seeds = z[rng.choice(len(z), n_parts, replace=False, p=weights / weights.sum())]
    fits = -((z[None] - seeds[:, None]) ** 2).sum(axis=2) / 2
    unit = Proposal(base.box, np.zeros(size), np.eye(size), base.freedom)
    for _ in range(_EM_STEPS if n_parts > 1 else 1):
        owned = weights * np.exp(fits - logsumexp(fits, axis=0))
        parts = [(_fitted(unit, z, count * w), w.sum()) for w in owned if count * w.sum() > 1]
        fits = np.array([part.log_density(z) + np.log(share) for part, share in parts])
    return [(base.moved(part.centre, part.factor), share) for part, share in parts]


@np.errstate(all="ignore")
def over_draws(box: Box, points: Matrix) -> list[Proposal]:
    """One as wide as these draws from a prior, unless that leaves a coordinate without any."""
    low, centre, high = np.quantile(box.unconstrain(points), [0.25, 0.5, 0.75], axis=0)
    scales = (high - low) / 2
    is_usable = (np.isfinite(scales) & (scales > 0)).all()
    return [Proposal(box, centre, np.diag(scales), WIDE_FREEDOM)] if is_usable else []


def widely_over(base: Proposal, u: Matrix, weights: Vector) -> Proposal:
    """One that covers these few points, and reaches beyond them."""
    size = base.centre.size
    unit = Proposal(base.box, np.zeros(size), np.eye(size), base.freedom)
    part = _fitted(unit, base.whitened(u), weights * weights.sum() / (weights @ weights))
    wide = base.moved(part.centre, (1 + 1 / size) * part.factor)
    return replace(wide, freedom=WIDE_FREEDOM)


def _fitted(unit: Proposal, z: Matrix, counts: Vector) -> Proposal:
    centre, prior_count = counts @ z / counts.sum(), 1 + z.shape[1] ** 2 / 2
    squares = (z - centre).T * counts @ (z - centre) + prior_count * unit.factor
    return unit.moved(centre, np.linalg.cholesky(squares / (counts.sum() + prior_count)))
