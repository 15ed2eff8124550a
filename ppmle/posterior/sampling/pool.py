"""Points at which the likelihood is known, which serve every posterior that they cover.

A point's weight is the target's density over that of all the proposals together, so another
prior only changes the weights. Where those are poor, the pool grows.
"""

import copy
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.special import logsumexp, softmax

from ppmle.arrays import Array, Mask, Matrix, Vector
from ppmle.likelihood.batch import Batched, one_by_one
from ppmle.optimize.box import Box
from ppmle.posterior.sampling.modes import LogDensity, Mode, weighty, widened
from ppmle.posterior.sampling.proposals import Proposal, by_moments, by_regression
from ppmle.posterior.sampling.target import Target, inside, log_stretch
from ppmle.posterior.sampling.weights import HIGH_PARETO_K, Weights, resampled, smoothed
from ppmle.problem.problem import Problem

# Monte Carlo errors come from the differences between this many batches of the points.
N_BATCHES = 32
MOST_COORDINATES = 600  # With more, the weights are hardly ever usable, and cost much to try.
LEAST_ESS = 400  # Fewer effective draws are too few for an interval, as with any sampler.

# One posterior may add this much work, in rows evaluated, within this range of points.
_MOST_WORK, _FEWEST_POINTS, _MOST_POINTS = 4e8, 1536, 60_000
# In rows: the calls for a point that is evaluated alone, and a row under an integral.
_CALLS, _CALLS_IF_MARGINAL, _INTEGRAL_SLOWDOWN = 5_000, 50_000, 6
_COLUMNS_PER_ROW = 40  # Multiplying so many columns costs as much as the rest of a row.
_MOST_ROUNDS = 10
# With more coordinates than this, weights may be too uneven to adapt by, at first.
_FEW_COORDINATES, _REGRESSIONS = 12, 3
_HOPELESS_ESS = 15  # What is left of this after the regressions will not improve.
_DEFENSIVE_SHARE = 1 / 8
# Modes share new points by their weights, or for the tail by this power of those, if they get any.
_TAIL_POWER, _NEEDY_SHARE = 6, 0.01
_SCANNED, _CLIMBS = 192, 3
_UNDER_PROPOSED = 8.0  # A point that would outweigh a typical one by this factor.
_CHECKED = 24  # The number of draws at which an integral over the latents is checked.
# Standard deviations of its error over the posterior, and so about the most that a quantile errs
# by. Above the first a finer rule is used, and above the second the posterior is not trusted.
_NOTICEABLE_ERROR, _LARGEST_ERROR = 0.04, 0.1
# Draws this near to a bound, as a share of it or of 1, are about to be lost to rounding.
_LAST_DIGITS, _UNDERFLOW, _NEGLIGIBLE_SHARE = 1e-13, 1e-100, 1e-3


@dataclass(frozen=True, eq=False)
class Coverage:
    """How well a pool covers a target.

    Attributes:
        trouble: Why its weights cannot be trusted, as a clause; None if they can.
        modes: Those that were found, if the points that there were did not suffice.
        endless: The coordinates along which it is improper, if any.
    """

    ess: float
    pareto_k: float
    trouble: str | None
    modes: list[Mode]
    endless: Mask


class Pool:
    """``x`` is a point at which the problem's likelihood is finite."""

    def __init__(self, problem: Problem, x: Vector, rng: np.random.Generator) -> None:
        self._x, self._rng = x, rng
        self._use(problem)
        self.points, self.batches = np.zeros((0, x.size)), np.zeros(0, dtype=np.intp)
        self.logliks, self._log_proposed = np.zeros(0), np.zeros(0)
        self._proposals: list[tuple[Proposal, int]] = []

    def fork(self, rng: np.random.Generator) -> "Pool":
        """A pool with the same points, whose growth leaves this one as it is."""
        other = copy.copy(self)
        other._rng = rng
        return other

    def _use(self, problem: Problem) -> None:
        latents, batched = problem.latents, problem.latents.batched(self._x)
        self.problem, self._batched = problem, batched or one_by_one(problem.likelihood.value)
        self.cost = problem.n_rows * (1 + problem.space.size / _COLUMNS_PER_ROW)
        if latents.names:
            self.cost *= _INTEGRAL_SLOWDOWN + (latents.n_points or 1) / 2
        self.cost += 0 if batched else _CALLS_IF_MARGINAL if latents.names else _CALLS
        self._budget = int(np.clip(_MOST_WORK / self.cost, _FEWEST_POINTS, _MOST_POINTS))

    @np.errstate(all="ignore")
    def evaluate(self, points: Matrix) -> Vector:
        """The log-likelihood at any points, which are not kept."""
        values = self._batched(points)
        return np.where(values < np.inf, values, -np.inf)

    def density(self, target: Target) -> LogDensity:
        logliks: Batched = self.evaluate
        return LogDensity(self.problem, logliks, target)

    def weights(self, target: Target) -> Weights:
        """One for each point that there is now."""
        return smoothed(self._log_weights(target))

    def _log_weights(self, target: Target) -> Vector:
        return self.logliks + target.log_prior(self.points) - self._log_proposed

    def draws(self, target: Target, count: int) -> Matrix:
        return self.points[resampled(self.weights(target).values, count, self._rng)]

    def cover(self, target: Target, ess: float) -> Coverage:
        """Grow until the target's weights are worth so many draws, or as many as are affordable."""
        goal = max(min(ess, self._budget / 3), LEAST_ESS)
        density, nowhere = self.density(target), np.zeros(self._x.size, dtype=bool)
        if self._x.size > MOST_COORDINATES:
            too_many = f"the model has more than {MOST_COORDINATES} parameters"
            return Coverage(0.0, np.inf, too_many, [], nowhere)
        weights, modes = self.weights(target), []
        # Weights cannot show what lies beyond a box that some of the points were confined to.
        is_covered = weights.reach(goal) and all(
            _holds(p.box, target.box) for p, _ in self._proposals
        )
        if not is_covered or target.improper.any():
            if not (modes := density.modes([*target.starts, *self._prior_starts(target)])):
                return Coverage(0.0, np.inf, "its density is zero at every start", [], nowhere)
            if (endless := density.endless(modes[0], is_thorough=False)).any():
                return Coverage(0.0, np.inf, "it is improper", modes, endless)
            weights = weights if is_covered else self._adapt(target, modes, goal)
        if weights.ess and (unseen := self._unseen(target, density, weights, modes)):
            modes = weighty([*(modes or density.modes(target.starts)), *unseen])
            weights = self._adapt(target, modes, goal)
        trouble, endless = self._trouble(target, weights), nowhere
        if trouble and modes and self._x.size <= _FEW_COORDINATES:
            endless = density.endless(modes[0], is_thorough=True)
        trouble = "it is improper" if endless.any() else trouble
        return Coverage(weights.ess, weights.pareto_k, trouble, modes, endless)

    def integral_error(self, target: Target) -> float:
        """Refines the integral over any latents until it is accurate, and says how far it is not.

        The target must be covered, and if the rule changes, covered again.
        """
        if self.problem.latents.rule is None:
            return 0.0
        points, problem = self.draws(target, _CHECKED), self.problem
        while (
            not (error := float(np.std(problem.latents.integral_errors(points))))
            < _NOTICEABLE_ERROR
        ):
            if (finer := problem.latents.refined()) is None:
                break
            problem = finer
        if problem is not self.problem:
            finer_pool = Pool(problem, self._x, self._rng)
            self.logliks = finer_pool.evaluate(self.points)
            self._use(problem)
        return 0.0 if error < _LARGEST_ERROR else float(np.nan_to_num(error, nan=np.inf))

    def _adapt(self, target: Target, modes: list[Mode], goal: float) -> Weights:
        """Draw around the modes, and then wherever the weights show too few points."""
        size, first = self._x.size, len(self.points)
        bases, shares = [m.proposal for m in modes], softmax([m.log_mass for m in modes])
        parts = list(zip(bases, shares, strict=True))
        if (is_whole := self.problem.space.discrete).any() or size <= _FEW_COORDINATES:
            wide = shares * (1 if is_whole.any() else _DEFENSIVE_SHARE)
            parts += zip([widened(mode, is_whole) for mode in modes], wide, strict=True)
        count, ess = max(goal / 2, 6 * size), 0.0
        for done in range(_MOST_ROUNDS):
            newest = len(self.points)
            self._add([(part, _power_of_two(share * count)) for part, share in parts])
            weights, spent = self.weights(target), len(self.points) - first
            is_hopeless = weights.ess < (_HOPELESS_ESS if done > _REGRESSIONS else 1)
            if weights.reach(goal) or spent >= self._budget or is_hopeless:
                break
            gain, ess = max(weights.ess - ess, 1) / (len(self.points) - newest), weights.ess
            count = min(np.clip((goal - ess) / gain, goal / 4, 2 * count), self._budget - spent)
            count = max(count, 6 * size)
            if size > _FEW_COORDINATES and done < _REGRESSIONS and len(bases) == 1:
                bases = [self._regressed(target, bases[0], newest)]
                parts = [(bases[0], 1.0)]
            else:
                parts = self._refitted(target, bases, ess >= goal) or parts
        return weights

    @np.errstate(all="ignore")
    def _regressed(self, target: Target, base: Proposal, newest: int) -> Proposal:
        points, box = self.points[newest:], target.box
        values = self.logliks[newest:] + target.log_prior(points) + log_stretch(box, points)
        return by_regression(base, box.unconstrain(points), values)

    def _refitted(
        self, target: Target, bases: list[Proposal], is_for_tail: bool
    ) -> list[tuple[Proposal, float]]:
        """Each mode adapts to the points that are nearest to it."""
        logs = self._log_weights(target)
        u, logs = target.box.unconstrain(self.points[np.isfinite(logs)]), logs[np.isfinite(logs)]
        nearest, parts = np.argmax([base.log_density(u) for base in bases], axis=0), []
        need = softmax((_TAIL_POWER if is_for_tail else 1) * logs)
        for k in np.unique(nearest):
            if (mass := need[own := nearest == k].sum()) > _NEEDY_SHARE:
                fitted = by_moments(bases[k], u[own], logs[own], is_for_tail, self._rng)
                parts += [(part, mass * share) for part, share in fitted]
        return parts

    def _add(self, proposals: list[tuple[Proposal, int]]) -> None:
        points, batches = [], []
        for proposal, count in proposals:
            x = proposal.box.constrain(proposal.draw(count, self._rng))
            kept = inside(proposal.box, x)
            # Each run of a Sobol sequence is itself evenly spread.
            points.append(x[kept])
            batches.append((np.arange(count) * N_BATCHES // count)[kept])
        # Nothing is changed before this, which a deadline may stop.
        logliks = self.evaluate(new := np.vstack(points))
        self._proposals = [*self._proposals, *proposals]
        known = np.logaddexp(self._log_proposed, _log_mixture(proposals, self.points))
        # A point that the likelihood rules out has no weight under any prior.
        new = new[is_possible := np.isfinite(logliks)]
        self._log_proposed = np.append(known, _log_mixture(self._proposals, new))
        self.points = np.vstack([self.points, new])
        self.logliks = np.append(self.logliks, logliks[is_possible])
        self.batches = np.append(self.batches, np.concatenate(batches)[is_possible])

    def _prior_starts(self, target: Target) -> Array:
        """Where the likelihood is not concave, the best of some draws from the prior."""
        problem, x = self.problem, self._x
        is_hilly = problem.is_mixture or problem.likelihood.may_have_several_maxima(
            x, problem.box.unlimited
        )
        if not (target.prior_draws and is_hilly):
            return self.points[:0]
        drawn = target.prior_draws(self._scanned)
        drawn = np.where(np.isnan(drawn), target.box.interior(x), drawn)
        return drawn[np.argsort(-self._log_target(target, drawn))[: 2 * _CLIMBS]]

    def _unseen(
        self, target: Target, density: LogDensity, weights: Weights, modes: list[Mode]
    ) -> list[Mode]:
        """Modes that the points miss: another maximum, a prior's spike, or its distant centre.

        The candidates are the starts, and draws with one coordinate replaced from the prior. The
        search sets out from those that the proposals would too seldom give.
        """
        scanned = np.array([*map(target.box.interior, target.starts), *(m.point for m in modes)])
        if target.prior_draws:
            drawn = target.prior_draws(self._scanned)
            changed = self.points[resampled(weights.values, len(drawn), self._rng)]
            rows = np.arange(len(drawn))
            changed[rows, rows % drawn.shape[1]] = drawn[rows, rows % drawn.shape[1]]
            scanned = np.vstack([scanned, changed])

        def excess(points: Matrix) -> Vector:
            logs = self._log_target(target, points) - _log_mixture(self._proposals, points)
            return np.nan_to_num(logs, nan=-np.inf) - weights.log_total + np.log(weights.ess)

        with np.errstate(all="ignore"):
            excesses = excess(scanned)
            worst = np.argsort(-excesses)[:_CLIMBS]
            found = density.modes(scanned[worst[excesses[worst] > np.log(_UNDER_PROPOSED)]])
            least = weights.log_total + np.log(_NEGLIGIBLE_SHARE)
            return [m for m in found if m.log_mass > least and excess(m.point[None]) > 1]

    @property
    def _scanned(self) -> int:
        return min(max(_SCANNED, 2 * self._x.size), self._budget // 32)

    def _log_target(self, target: Target, points: Matrix) -> Vector:
        total = target.log_prior(points)
        if (is_possible := np.isfinite(total)).any():
            total[is_possible] += self.evaluate(points[is_possible])
        return total

    def _trouble(self, target: Target, weights: Weights) -> str | None:
        if weights.ess < LEAST_ESS:
            return f"the importance weights are worth only {weights.ess:.0f} draws"
        if weights.pareto_k > HIGH_PARETO_K:
            return f"the importance weights have a Pareto k of {weights.pareto_k:.2f}"
        if weights.values @ _is_at_precision(target.box, self.points) > _NEGLIGIBLE_SHARE:
            return "part of it lies nearer to a bound than floating point can tell"
        return None


def _holds(outer: Box, inner: Box) -> bool:
    return bool((outer.lower <= inner.lower).all() and (outer.upper >= inner.upper).all())


def _power_of_two(count: float) -> int:
    return max(2 ** round(np.log2(max(count, 1))), N_BATCHES)


@np.errstate(all="ignore")
def _log_mixture(proposals: list[tuple[Proposal, int]], points: Matrix) -> Vector:
    """The log of how many of their draws are expected in a unit of volume at each point."""
    total = np.full(len(points), -np.inf)
    for box, some in groupby(proposals, key=lambda pair: pair[0].box):
        within = points[is_inside := inside(box, points)]
        u = box.unconstrain(within) if box.bounded.any() else within
        own = logsumexp([np.log(count) + part.log_density(u) for part, count in some], axis=0)
        total[is_inside] = np.logaddexp(total[is_inside], own - log_stretch(box, within))
    return total


@np.errstate(invalid="ignore")
def _is_at_precision(box: Box, points: Matrix) -> Mask:
    is_near = np.zeros(len(points), dtype=bool)
    for bound in (box.lower, box.upper):
        finite = np.isfinite(bound)
        least = np.maximum(_LAST_DIGITS * np.abs(bound[finite]), _UNDERFLOW)
        is_near |= (np.abs(points[:, finite] - bound[finite]) < least).any(axis=1)
    return is_near | (np.abs(points) > 1 / _UNDERFLOW).any(axis=1)
