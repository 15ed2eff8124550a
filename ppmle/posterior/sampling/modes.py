"""A posterior's modes on the unconstrained scale, each with the proposal that its shape gives."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.likelihood.batch import Batched
from ppmle.likelihood.protocol import Expansion, Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.reparametrisations import Unbounded
from ppmle.optimize.solve import nearest_peak
from ppmle.posterior.sampling.proposals import Proposal
from ppmle.posterior.sampling.target import Target, log_stretch
from ppmle.problem.problem import Problem

_ROUGH = Settings(tolerance=0.05, max_iterations=60)  # Adaptation mends what this leaves.
_SAME_MODE = 1.0  # In standard deviations.
# The priors are differenced over this share of a standard deviation, which also rounds a kink.
_STEP = 0.05
_FLATTEST = 1e-10  # The least curvature that is believed, on a unit diagonal.
# Two scales from its centre, a normal log density has fallen by 2. A scale stands if the slower
# side has fallen by an amount in this range.
_LEAST_FALL, _MOST_FALL = 0.8, 4.0
_MOST_RESCALINGS, _RESCALING = 10, 6.0
_NEGLIGIBLE_MODE = 12.0  # A mode or a tail whose log mass is this far below the largest is nothing.
# How far an endless tail is sought: in standard deviations, or on a log or logit scale.
_FAR, _FAR_IN_LOGS = (40.0, 400.0), (12.0, 24.0)
_WIDENING, _WIDE_FREEDOM = 1.3, 2.0
_EVEN_LOGIT = 1.2  # Such a t of this scale, on the logit scale, is nearly uniform.
_DECAY = 0.5  # The fall in log mass from the one to the other that shows a tail to have an end.


@dataclass(frozen=True, eq=False)
class Mode:
    proposal: Proposal
    height: float

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation."""
        size = self.proposal.centre.size
        return self.height + self.proposal.log_volume + size / 2 * np.log(2 * np.pi)

    @property
    def point(self) -> Vector:
        return self.proposal.box.constrain(self.proposal.centre)

    def holds(self, u: Vector) -> bool:
        return bool(np.linalg.norm(self.proposal.whitened(u)) < _SAME_MODE)


class LogDensity(Likelihood):
    """A target on the log and logit scales of its box, with their Jacobian.

    The likelihood gives its own derivatives. The priors' come from differences, all in one batch,
    which is quicker than building their graphs.
    """

    def __init__(self, problem: Problem, logliks: Batched, target: Target) -> None:
        self._target, self._logliks, self.box = target, logliks, target.box
        self._likelihood, self.size = Unbounded(problem.likelihood, self.box), problem.space.size
        self._is_whole = problem.space.discrete
        coupled = np.unique(np.concatenate([[], *(factor.coupled for factor in target.factors)]))
        self._pairs = coupled.astype(np.intp)[np.array(np.tril_indices(coupled.size, -1))]

    def value(self, x: Vector) -> float:
        return self._likelihood.value(x) + float(self._log_prior(x[None])[0])

    def values(self, u: Matrix) -> Vector:
        total = self._log_prior(u)
        if (is_possible := np.isfinite(total)).any():
            total[is_possible] += self._logliks(self.box.constrain(u[is_possible]))
        return total

    def _log_prior(self, u: Matrix) -> Vector:
        points = self.box.constrain(u)
        return np.fmax(self._target.log_prior(points) + log_stretch(self.box, points), -np.inf)

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        value, score, information = self._likelihood.expand(x)
        score, information = (np.where(np.isfinite(a), a, 0.0) for a in (score, information))
        widest = np.where(self.box.bounded, 1.0, np.maximum(np.abs(x), 1.0))
        steps = _STEP * np.fmin(np.abs(information.diagonal()) ** -0.5, widest)
        here, moves = self._log_prior(x[None])[0], np.diag(steps)
        up, down = self._log_prior(np.vstack([x + moves, x - moves])).reshape(2, -1)
        hessian = np.diag((up + down - 2 * here) / steps**2)
        first, second = self._pairs
        if first.size:
            both = self._log_prior(x + moves[first] + moves[second])
            mixed = (both - up[first] - up[second] + here) / (steps[first] * steps[second])
            hessian[first, second] = hessian[second, first] = mixed
        score = score + np.nan_to_num((up - down) / (2 * steps), posinf=0, neginf=0)
        information = information - np.nan_to_num(hessian, posinf=0, neginf=0)
        if basis is None:
            return Expansion(value + here, score, information)
        return Expansion(value + here, score @ basis, basis.T @ information @ basis)

    @np.errstate(all="ignore")
    def modes(self, starts: Iterable[Vector]) -> list[Mode]:
        """The distinct ones that have any mass, the heaviest first."""
        found: list[Mode] = []
        for start in starts:
            u = self.box.unconstrain(self.box.interior(start))
            if not np.isfinite(self.value(u)) or any(mode.holds(u) for mode in found):
                continue
            u = self._climb(u, self._is_whole)
            if not any(mode.holds(u) for mode in found):
                found.append(self._mode_at(u))
        return weighty(found)

    def _climb(self, u: Vector, held: Mask) -> Vector:
        return nearest_peak(
            Objective(self, Box.unbounded(u.size).holding(held, u)), u, _ROUGH
        ).point

    def _mode_at(self, u: Vector) -> Mode:
        """The curvature suggests the scales, and the density two scales away corrects them."""
        height, _, information = self.expand(u)
        factor = _factor(information, ~self._is_whole)
        open_ = np.arange(u.size)
        for _ in range(_MOST_RESCALINGS):
            moves = 2 * factor.T[open_]
            falls = height - self.values(np.vstack([u + moves, u - moves])).reshape(2, -1).max(0)
            is_off = ~((falls > _LEAST_FALL) & (falls < _MOST_FALL))
            change = np.sqrt(2 / np.maximum(falls[is_off], 0)).clip(1 / _RESCALING, _RESCALING)
            if not (open_ := open_[is_off]).size:
                break
            factor[:, open_] *= change
        return Mode(Proposal.around(self.box, u, factor), height)

    @np.errstate(all="ignore")
    def endless(self, mode: Mode, is_thorough: bool) -> Mask:
        """The coordinates along which the density has no finite integral.

        It looks far along each one, alone and with the others following it linearly. A thorough
        look integrates over the others there instead, by Laplace's approximation.
        """
        which, proposal = np.flatnonzero(self._target.improper), mode.proposal
        covariance, size = proposal.factor @ proposal.factor.T, self.size
        sd, is_log = np.sqrt(covariance.diagonal()), self.box.bounded[:, None]
        distances = np.where(is_log, _FAR_IN_LOGS, np.outer(sd, _FAR))[which]
        ways = np.stack([np.eye(size), covariance / sd[:, None] ** 2])[:, which]
        # The axes are the way, the sense, the coordinate, the distance and the point's own.
        moves = np.stack([ways, -ways], axis=1)[..., None, :] * distances[..., None]
        far = proposal.centre + moves
        heights = self.values(far.reshape(-1, size)).reshape(far.shape[:-1]) - mode.height
        if is_thorough:
            for index in np.ndindex(far.shape[1:-1]):
                best = far[(heights[(..., *index)].argmax(), *index)]
                heights[(..., *index)] = self._marginal(best, int(which[index[1]]), mode)
        lengths = np.log(np.where(is_log[which], 1.0, distances) / sd[which, None])
        near, further = np.moveaxis(heights + lengths, -1, 0)
        is_endless = (further > near - _DECAY) & (further > -_NEGLIGIBLE_MODE)
        return np.isin(np.arange(size), which[is_endless.any(axis=(0, 1))])

    def _marginal(self, u: Vector, j: int, mode: Mode) -> float:
        """The log of the marginal density of coordinate ``j`` there, less that at the mode."""
        if not np.isfinite(self.value(u)):
            return -np.inf
        free = ~self._is_whole & (np.arange(u.size) != j)
        ends = [self.expand(point) for point in (self._climb(u, ~free), mode.proposal.centre)]
        there, here = (e.value + np.linalg.slogdet(_factor(e.information, free))[1] for e in ends)
        return float(there - here)


def weighty(modes: Iterable[Mode]) -> list[Mode]:
    ranked = sorted((m for m in modes if np.isfinite(m.log_mass)), key=lambda m: -m.log_mass)
    return [mode for mode in ranked if mode.log_mass > ranked[0].log_mass - _NEGLIGIBLE_MODE]


def _factor(information: Matrix, free: Mask) -> Matrix:
    """One of the inverse, with any curvature made positive; and the identity for what is held."""
    block, factor = information[np.ix_(free, free)], np.eye(free.size)
    units = np.where(block.diagonal() != 0, np.abs(block.diagonal()), 1.0) ** -0.5
    curvatures, axes = np.linalg.eigh(block * units * units[:, None])
    scales = np.maximum(np.abs(curvatures), _FLATTEST) ** -0.5
    factor[np.ix_(free, free)] = units[:, None] * axes * np.where(curvatures == 0, 1.0, scales)
    return factor


def widened(mode: Mode, is_whole: Mask) -> Proposal:
    """A few points from this bound the weights where the mode's own tails are too light.

    A whole number may have a peak anywhere, so it is spread over all its range.
    """
    own = mode.proposal
    factor = np.where(np.diag(is_whole), _EVEN_LOGIT, _WIDENING * own.factor)
    return Proposal(own.box, np.where(is_whole, 0.0, own.centre), factor, _WIDE_FREEDOM)
