"""The marginal likelihood, log ∫ exp f(x, u) du for a joint log density f and latents u.

Its score is exact, and its information comes from forward differences of the score.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ppmle.arrays import Indices, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import IMPOSSIBLE, Values
from ppmle.likelihood import differences
from ppmle.likelihood.function import NoDerivative
from ppmle.likelihood.marginal import legendre
from ppmle.likelihood.marginal.conjugate import Conjugate, Kernel
from ppmle.likelihood.marginal.gaussian.integral import Gaussian, GaussianIntegrals
from ppmle.likelihood.marginal.integrals import GaussHermite, Integral, Laplace
from ppmle.likelihood.marginal.joint import Joint, Mode
from ppmle.likelihood.marginal.stacks import SMALL_BLOCK
from ppmle.likelihood.marginal.tied import LeafQuadrature
from ppmle.likelihood.marginal.zero_scale import ZeroScales
from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood
from ppmle.model.families import is_discrete
from ppmle.model.latent.variances import has_nonlinear_mean
from ppmle.text.wording import listing
from ppmle.tolerances import NEAR_TOP_LOGLIK

# Within this many standard errors, the information is the same to all the digits that it has.
_SAME_PLACE = 3e-6
# A standard error can be huge, so the move must also be within this share of the coordinate, or of
# the least size that a coordinate counts as having.
_SAME_SHARE, _LEAST_SIZE = 1e-4, 1e-3
_REMEMBERED = 2  # How many integrals are kept: the point's, and one trial's.

MOST_NODES = 20_000  # The nodes of one block's grid, each of which costs a pass over the rows.

# A number of Gauss-Hermite points, of which 1 is Laplace's approximation; or Gauss-Legendre.
type Rule = int | Literal["legendre"]
type _Integrated = Integral | Conjugate | Gaussian


class _Curvature(NamedTuple):
    x: Vector
    information: Matrix
    mode_slopes: Matrix


class _Guess(NamedTuple):
    """The last point, and the mode there."""

    x: Vector
    u: Vector


def n_points(rule: Rule) -> int:
    return legendre.POINTS if rule == legendre.RULE else rule


def has_grid(joint: Joint, points: int) -> bool:
    """Whether each block can have this many points in every dimension."""
    return joint.largest_block <= SMALL_BLOCK and points**joint.largest_block <= MOST_NODES


class MarginalLikelihood(Likelihood):
    """Its rows are the independent clusters of observations.

    With ``restricted``, the parameters so marked join the latents in the determinant (REML).
    """

    def __init__(
        self,
        joint: Joint,
        points: Rule = 1,
        restricted: Mask | None = None,
        weights: Vector | None = None,
        kernel: Kernel | None = None,
    ) -> None:
        # With the kernel of a conjugate pair, the integral is in closed form whatever the rule.
        self.kernel = kernel
        self.joint, self.points, self.size = joint, points, joint.size
        self.restricted = np.zeros(self.size, dtype=bool) if restricted is None else restricted
        self.weights = weights
        # What takes no part in the determinant.
        self.held = joint.is_given.copy()
        self.held[joint.is_given] = ~self.restricted[joint.given]
        self.gaussian = joint.squares and GaussianIntegrals(joint, joint.squares, self.held)
        space = joint.hierarchy.parameters
        self._differences = differences.ForwardDifferences(*space.box, joint.plan.order)
        is_scale = (space.box[0] == 0) & ~space.discrete
        units = np.where(is_scale, np.where(joint.initial > 0, joint.initial, 1.0), 0.0)
        self._zero_scales = ZeroScales(units, self.value, self._is_regular, self._rounding)
        # These only save work: each result is the same, to rounding, without them.
        self._recent: dict[bytes, _Integrated | None] = {}
        self._guess: _Guess | None = None
        self._latest: _Curvature | None = None

    def with_points(self, points: Rule) -> "MarginalLikelihood":
        changed = MarginalLikelihood(self.joint, points, self.restricted, self.weights, self.kernel)
        changed._guess = self._guess
        return changed

    def with_data(self, changes: Values) -> "MarginalLikelihood":
        joint = self.joint.with_data(changes)
        return MarginalLikelihood(joint, self.points, self.restricted, self.weights, self.kernel)

    @np.errstate(all="ignore")
    def mode(self, x: Vector) -> Mode | None:
        """The conditional mode, taken at the cutoff of any scale that is extrapolated."""
        return None if (integral := self._nearest(x)) is None else integral.mode

    @np.errstate(all="ignore")
    def _nearest(self, x: Vector, first: int = 0) -> _Integrated | None:
        if line := self._zero_scales.extrapolation(x, first):
            return self._nearest(line.low, line.coordinate + 1)
        return self._integral(x)

    @np.errstate(all="ignore")
    def effects_covariance(self, x: Vector) -> Matrix:
        """Under REML, the covariance of the ``restricted`` coordinates if the rest were known."""
        joint, count = self.joint, int(self.restricted.sum())
        mode = self.mode(x)
        if mode is None or (factor := joint.factor(mode.information, self.held)) is None:
            return np.full((count, count), np.nan)
        own = np.flatnonzero(joint.is_given & ~self.held)
        columns = [factor.solve(np.eye(1, self.held.size, k)[0])[own] for k in own]
        return np.reshape(columns, (count, count))

    def mode_slopes(self, x: Vector) -> Matrix:
        """How the mode moves with each coordinate: a by-product of the information."""
        return self._curvature(x, self.score(x)).mode_slopes

    @np.errstate(all="ignore")
    def value(self, x: Vector, first: int = 0) -> float:
        [value] = self._extrapolated(lambda integral: np.array([integral.value]), x, first, 1)
        return -np.inf if np.isnan(value) else float(value)

    @np.errstate(all="ignore")
    def score(self, x: Vector) -> Vector:
        return self._score(x, 0) if self._has_gradient(x) else super().score(x)

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        if not self._has_gradient(x):
            return super().expand(x, basis)
        value, score = self.value(x), self.score(x)
        information = self._curvature(x, score).information.copy()
        if basis is not None:
            score, information = differences.in_basis(self.score, x, score, information, basis)
        return Expansion(value, score, information)

    def _curvature(self, x: Vector, score: Vector) -> _Curvature:
        """By forward differences of the score and the mode, unless the latest will do."""
        if self._latest and self._is_same_place(x, self._latest.x):
            return self._latest
        mode, order = self._nearest(x), self.joint.plan.order

        def score_and_mode(point: Vector) -> Vector:
            self._guess = _Guess(x, mode.u) if mode else None
            slope, there = self.score(point), self._nearest(point)
            return np.append(slope, there.u if there else np.full(order, np.nan))

        slopes = np.full((x.size + order, x.size), np.nan)
        if mode:
            slopes = self._differences.jacobian(score_and_mode, x, np.append(score, mode.u))
        information = -differences.symmetrised(slopes[: x.size])
        self._latest = _Curvature(x.copy(), information, slopes[x.size :])
        return self._latest

    def _is_same_place(self, x: Vector, other: Vector) -> bool:
        # With more groups the likelihood is nearer to a parabola.
        reach = _SAME_PLACE * np.clip(self.joint.plan.order**0.5 / 2, 1, 30)
        size = np.abs(x) + _LEAST_SIZE
        near = np.minimum(reach * self._differences.standard_errors, _SAME_SHARE * size)
        return bool(((x == other) | (np.abs(x - other) <= near)).all())

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        is_exact = self.joint.has_gradient is not False
        return (Derivatives.DIFFERENCED_GRADIENT if is_exact else Derivatives.DIFFERENCED_VALUE,)

    @property
    def is_probability(self) -> bool:
        data = (
            term.distribution
            for term in self.joint.hierarchy.terms[: self.joint.hierarchy.n_data_terms]
        )
        return not self.restricted.any() and all(rv is not None and is_discrete(rv) for rv in data)

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        return has_nonlinear_mean(self.joint.hierarchy)

    def _has_gradient(self, x: Vector) -> bool:
        """Whether PyTensor has every third derivative that the score needs."""
        if self.joint.has_gradient is None and np.isfinite(self.value(x)):
            self.joint.has_gradient = True
            try:
                self.score(x)
            except NoDerivative:
                self.joint.has_gradient = False
        return self.joint.has_gradient is not False

    def _integral(self, x: Vector) -> _Integrated | None:
        key = x.tobytes()
        if key not in self._recent:
            while len(self._recent) >= _REMEMBERED:
                del self._recent[next(iter(self._recent))]
            found = self._integrated(x) if np.isfinite(x).all() else None
            is_known = found and np.isfinite(found.value) and found.rounding < NEAR_TOP_LOGLIK
            self._recent[key] = found if is_known else None
        if integral := self._recent[key]:
            self._guess = _Guess(x.copy(), integral.u)
        return integral

    def _integrated(self, x: Vector) -> _Integrated | None:
        weights = None if self.weights is None else np.append(self.weights, 0.0)[self._rows]
        if self.kernel:
            with suppress(*IMPOSSIBLE):
                return Conjugate(self.joint, x, weights, self.kernel)
            return None
        if self.gaussian and weights is None and (integral := self.gaussian.at(x)):
            return integral
        joint, mode = self.joint, self.joint.mode(x, self._mode_guess(x))
        if mode is None and self.points == legendre.RULE:
            mode = legendre.mode_from_grid(joint, x)
        if mode is None:
            return None
        if self.points == legendre.RULE:
            return legendre.GaussLegendre(joint, mode, weights)
        if self.points > 1 and not has_grid(joint, self.points):
            return LeafQuadrature(joint, mode, weights, mode.factor, self.held, self.points)
        if self.points > 1:
            return GaussHermite(joint, mode, weights, self.points)
        # Under REML, H is larger than the mode's own, and may not be positive definite.
        is_same = (self.held == joint.is_given).all()
        factor = mode.factor if is_same else joint.factor(mode.information, self.held)
        return None if factor is None else Laplace(joint, mode, weights, factor, self.held)

    def _mode_guess(self, x: Vector) -> Vector | None:
        """The last mode, moved along its slopes if the point is within a standard error."""
        if self._guess is None:
            return None
        move = x - self._guess.x
        if self._latest and (np.abs(move) <= self._differences.standard_errors)[move != 0].all():
            moved = self._guess.u + self._latest.mode_slopes @ move
            return moved if np.isfinite(moved.sum()) else self._guess.u
        return self._guess.u

    def _rounding(self, x: Vector, first: int) -> float:
        return np.inf if (integral := self._nearest(x, first)) is None else integral.rounding

    def _is_regular(self, x: Vector) -> bool:
        try:
            with suppress(*IMPOSSIBLE):
                if self.joint.squares and self.joint.squares.is_regular(x):
                    return True
            return bool((integral := self._integral(x)) and np.isfinite(integral.score).all())
        except NoDerivative:
            return self._integral(x) is not None

    def _extrapolated(
        self, read: Callable[[_Integrated], Vector], x: Vector, first: int, size: int
    ) -> Vector:
        """What is read from the integral, with tiny scales from ``first`` on extrapolated."""
        if line := self._zero_scales.extrapolation(x, first):
            ends, later = (line.low, line.high), line.coordinate + 1
            low, high = (self._extrapolated(read, y, later, size) for y in ends)
            return low + line.share * (high - low)
        return np.full(size, np.nan) if (integral := self._integral(x)) is None else read(integral)

    def _score(self, x: Vector, first: int) -> Vector:
        if line := self._zero_scales.extrapolation(x, first):
            later = line.coordinate + 1
            ends = [(self.value(y, later), self._score(y, later)) for y in (line.low, line.high)]
            score = ends[0][1] + line.share * (ends[1][1] - ends[0][1])
            score[line.coordinate] = line.slope * (ends[1][0] - ends[0][0])
            return score
        integral = self._integral(x)
        return np.full(x.size, np.nan) if integral is None else integral.score.copy()

    @cached_property
    def _observed(self) -> Indices:
        return np.concatenate(self.joint.cluster_of_row[: self.joint.hierarchy.n_data_terms])

    @cached_property
    def _rows(self) -> Indices:
        """Each cluster's row, in the order of the data; -1 for one with no observation."""
        clusters, first = np.unique(self._observed, return_index=True)
        rows = np.full(self.joint.n_clusters, -1)
        rows[clusters[np.argsort(first)]] = np.arange(clusters.size)
        return rows

    @property
    def row_of_observation(self) -> Indices:
        return self._rows[self._observed]

    def weighted(self, weights: Vector | None) -> "MarginalLikelihood":
        self._require_clusters()
        changed = self.with_points(self.points)
        changed.weights = weights
        return changed

    @np.errstate(all="ignore")
    def pointwise(self, x: Vector) -> Vector:
        self._require_clusters()
        clusters = self._extrapolated(lambda i: i.clusters, x, 0, self.joint.n_clusters)
        return np.bincount(self._rows + 1, clusters)[1:]

    def scores(self, x: Vector) -> Matrix:
        self._require_clusters()
        if not self._has_gradient(x):
            return super().scores(x)
        information = np.abs(np.nan_to_num(self.expand(x).information.diagonal()))
        steps = differences.information_steps(information, x, np.eye(x.size))
        return differences.jacobian(self.pointwise, x, None, steps, differences.SECOND_ORDER)

    def _require_clusters(self) -> None:
        if self.restricted.any():
            raise ModelError(
                "REML ties all the observations together through the fixed effects, so its "
                "likelihood has no independent terms. Fit with reml=False for this."
            )
        if self._rows.max() < 1:
            raise ModelError(
                f"Integrating out {listing(self.joint.hierarchy.latents)} ties all the "
                "observations together, as crossed effects or a time series do, so the likelihood "
                "has no independent terms. A parametric bootstrap needs none."
            )
