"""The closed form of the integral over effects whose distribution is conjugate to their data.

On the log or logit scale, each block's joint log density is then a constant plus A · T(u): the
kernel of a gamma, a beta or a Dirichlet, with the shapes A. The form is recognised, and A is found,
from the density's values, so it does not matter how the pair is written.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, log_softmax

from ppmle.arrays import Array, Indices, Matrix, Vector, irregular, times_weights
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.likelihood.marginal.joint import Joint, Mode
from ppmle.likelihood.marginal.joint_term import ConditionalTerm

_NORMALISED = 1e-7  # The error that the logarithm of a density's total may have.
_ROUNDING = 1e-13  # That of a log density, as a share of it.
_MOST_CENTRES = 5
_NEAR_MODE = 2.0  # On the log scale. Within this, the probes lose under a digit.
_SERIES_FROM = 20.0  # From this shape, Stirling's series is more exact than a difference.
_SAME_DENSITY = (
    1e-9  # A density has the form if it misses it by less than this share of its change.
)


class Kernel(NamedTuple):
    """``statistics`` maps blocks of effects, along the last axis, to one more value than that."""

    statistics: Callable[[Array], Array]
    # Whether all of A are shapes. Otherwise the first is, and the second is a rate.
    is_simplex: bool
    # The mode, from the shapes that were found about a centre, and that centre.
    mode: Callable[[Matrix, Matrix], Matrix]


def _gamma(u: Array) -> Array:
    return np.concatenate([u, -np.exp(u)], axis=-1)


def _inverse_gamma(u: Array) -> Array:
    return _gamma(-u)


def _beta(u: Array) -> Array:
    return -np.logaddexp(0, np.concatenate([-u, u], axis=-1))


def _dirichlet(u: Array) -> Array:
    """In the coordinates of PyMC's simplex transform."""
    return log_softmax(np.concatenate([u, -u.sum(axis=-1, keepdims=True)], axis=-1), axis=-1)


_KERNELS = (
    Kernel(_dirichlet, True, lambda a, _: np.log(a[:, :-1]) - np.log(a).mean(1, keepdims=True)),
    Kernel(_beta, True, lambda a, _: np.log(a[:, :1] / a[:, 1:])),
    Kernel(_gamma, False, lambda a, centre: centre + np.log(a[:, :1] / a[:, 1:])),
    Kernel(_inverse_gamma, False, lambda a, centre: centre - np.log(a[:, :1] / a[:, 1:])),
)


@np.errstate(all="ignore")
def conjugate_kernel(joint: Joint) -> Kernel | None:
    """The form that every block has, at two unrelated values of the parameters."""
    sizes = np.bincount(joint.cluster_of_latent)
    if joint.effects or joint.is_quadratic or np.ptp(sizes):
        return None
    if joint.plan.size < sizes @ sizes / 2:
        return None  # A Dirichlet ties every pair in its block, and a long series would cost dear.
    kernels = _KERNELS if sizes[0] == 1 else _KERNELS[:1]
    try:
        points = [[term.at(x) for term in joint.terms] for x in joint.generic_points]
        return next((k for k in kernels if all(_has_form(joint, k, at) for at in points)), None)
    except (*IMPOSSIBLE, np.linalg.LinAlgError):
        return None


def _has_form(joint: Joint, kernel: Kernel, terms: Sequence[ConditionalTerm]) -> bool:
    """Both the data and the effects' own density must have it, and that must integrate to one."""
    data, own = both = _split(joint, kernel, terms, np.zeros(joint.cold_start.size))
    moves = 2.5 * irregular(joint.largest_block)
    for probes, move in product(both, (moves, -moves, moves / 4)):
        parts = probes.shapes * probes.statistics(move)
        missed = np.abs(probes.rise(move) - parts.sum(axis=1))
        size = np.abs(parts).sum(axis=1) + np.abs(probes.at_centre[: len(parts)])
        if not (missed <= _SAME_DENSITY * size).all():
            return False
    a = own.shapes
    if kernel.is_simplex:
        # PyMC's coordinates are not the log ratios, but a linear map of them.
        jacobian = np.log(a.shape[1]) if kernel.statistics is _dirichlet else 0.0
        log_norms = gammaln(a).sum(axis=1) - gammaln(a.sum(axis=1)) - jacobian
    else:
        log_norms = gammaln(a[:, 0]) - a[:, 0] * np.log(a[:, 1])
    wanted = (a * data.centre_statistics).sum(axis=1) - log_norms
    return np.allclose(own.at_centre[: len(a)], wanted, _NORMALISED, _NORMALISED)


def _split(
    joint: Joint, kernel: Kernel, terms: Sequence[ConditionalTerm], centre: Vector
) -> tuple["_Probes", "_Probes"]:
    """The probes of the data's terms, and those of the effects' own density."""
    count = joint.hierarchy.n_data_terms
    data = _Probes(joint, kernel, terms[:count], 0, centre)
    return data, _Probes(joint, kernel, terms[count:], count, centre)


@dataclass(eq=False)
class _Probes:
    """As many moves from ``centre`` as each block has shapes, which they determine."""

    joint: Joint
    kernel: Kernel
    terms: Sequence[ConditionalTerm]
    # The place of the first of those among all the terms.
    first: int
    centre: Vector

    @cached_property
    def members(self) -> Indices:
        """A row of latents for each cluster that has any. Those clusters come first."""
        order = np.argsort(self.joint.cluster_of_latent, kind="stable")
        return order.reshape(-1, self.joint.largest_block)

    @cached_property
    def moves(self) -> Matrix:
        size = self.joint.largest_block
        return np.vstack([np.eye(size), -np.ones(size) / size])

    def moved(self, move: Vector) -> Vector:
        u = self.centre.copy()
        u[self.members] += move
        return u

    def rise(self, move: Vector) -> Vector:
        there = self.joint.by_cluster(self.terms, self.moved(move), self.first)
        return (there - self.at_centre)[: len(self.members)]

    def statistics(self, move: Vector) -> Matrix:
        """Their change from the centre."""
        return self.kernel.statistics(self._origin + move) - self.centre_statistics

    @cached_property
    def centre_statistics(self) -> Matrix:
        return self.kernel.statistics(self._origin)

    @cached_property
    def _origin(self) -> Matrix:
        """A rate takes up any shift, so a gamma is measured from the centre."""
        return self.centre[self.members] * self.kernel.is_simplex

    @cached_property
    def inverse(self) -> Array:
        """For each block, the matrix that takes the rises to the shapes."""
        return np.linalg.inv(np.stack([self.statistics(move) for move in self.moves], axis=1))

    @cached_property
    def shapes(self) -> Matrix:
        rises = np.column_stack([self.rise(move) for move in self.moves])
        return np.einsum("bkm,bm->bk", self.inverse, rises)

    @cached_property
    def at_centre(self) -> Vector:
        return self.joint.by_cluster(self.terms, self.centre, self.first)

    def gradient(self, by_centre: float, by_shapes: Matrix, weights: Vector | None) -> Vector:
        """That of a function with these slopes in the density at the centre and in the shapes."""
        joint = self.joint
        shares, total = np.zeros((1 + len(self.moves), joint.n_clusters)), np.zeros(joint.size)
        shares[1:, : len(by_shapes)] = np.einsum("bk,bkm->mb", by_shapes, self.inverse)
        shares[0] = by_centre - shares.sum(axis=0)
        nodes = [self.centre, *map(self.moved, self.moves)]
        for k, term in enumerate(self.terms, self.first):
            if joint.has_parameters[k]:
                accumulator = term.accumulator()
                for u, share in zip(nodes, times_weights(shares, weights), strict=True):
                    accumulator.add(u, share[joint.cluster_of_row[k]])
                total[joint.split.outer_positions] += accumulator.finish()
        return total


class Conjugate:
    """The integral in closed form. The shapes give the mode, so nothing is searched for.

    The effects' own shapes, a, are kept apart from what the data add, d. So no digits are lost as
    a grows and the effects cease to vary.
    """

    rounding = 0.0

    def __init__(self, joint: Joint, x: Vector, weights: Vector | None, kernel: Kernel) -> None:
        self.joint, self.weights, self.kernel, self._x = joint, weights, kernel, x
        terms, centre = [term.at(x) for term in joint.terms], np.zeros(joint.cold_start.size)
        # Far from the mode, the largest shape hides the digits of the others.
        for _ in range(_MOST_CENTRES):
            self._data, self._own = data, own = _split(joint, kernel, terms, centre)
            centre, members = centre.copy(), own.members
            centre[members] = kernel.mode(np.abs(own.shapes + data.shapes), centre[members])
            if not np.abs(centre - own.centre).max() > _NEAR_MODE:
                break
        self.u = centre
        # A shape that is only rounding is that of a row in which the category was never seen.
        is_zero = np.abs(data.shapes) < _ROUNDING * np.abs(data.at_centre[: len(members), None])
        self._a, self._d = np.where(own.shapes > 0, own.shapes, np.nan), data.shapes * ~is_zero

    @cached_property
    def mode(self) -> Mode | None:
        return self.joint.mode(self._x, self.u)

    @cached_property
    def clusters(self) -> Vector:
        a, d, at_centre = self._a, self._d, self._data.at_centre
        if self.kernel.is_simplex:
            means = _log_rising(a, d).sum(axis=1) - _log_rising(a.sum(axis=1), d.sum(axis=1))
        else:
            (shape, rate), (count, exposure) = a.T, d.T
            means = _log_rising(shape, count) - count * np.log(rate + exposure)
            means -= shape * np.log1p(exposure / rate)
        means -= (d * self._data.centre_statistics).sum(axis=1)
        return at_centre + np.pad(means, (0, at_centre.size - means.size))

    @cached_property
    def value(self) -> float:
        return float(times_weights(self.clusters, self.weights).sum())

    @cached_property
    def score(self) -> Vector:
        """Its slope in d is the mean of T given the data, and in a, how far the data moved that."""
        a, d = self._a, self._d
        if self.kernel.is_simplex:
            totals = a.sum(axis=1, keepdims=True), d.sum(axis=1, keepdims=True)
            by_data = digamma(a + d) - digamma(totals[0] + totals[1])
            by_own = _digamma_rise(a, d) - _digamma_rise(*totals)
        else:
            (shape, rate), (count, exposure), (total, speed) = a.T, d.T, (a + d).T
            by_data = np.column_stack([digamma(total) - np.log(speed), -total / speed])
            by_shape = _digamma_rise(shape, count) - np.log1p(exposure / rate)
            by_own = np.column_stack([by_shape, (shape * exposure / rate - count) / speed])
        data = self._data.gradient(1.0, by_data - self._data.centre_statistics, self.weights)
        return data + self._own.gradient(0.0, by_own, self.weights)


def _log_rising(a: Array, d: Array) -> Array:
    """log Γ(a + d) - log Γ(a)."""

    def stirling_error(z: Array) -> Array:
        return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * z**2)) / z**2) / z**2) / z

    series = d * np.log(a + d) + ((a - 0.5) * np.log1p(d / a) - d)
    series += stirling_error(a + d) - stirling_error(a)
    return np.where(np.minimum(a, a + d) < _SERIES_FROM, gammaln(a + d) - gammaln(a), series)


def _digamma_rise(a: Array, d: Array) -> Array:
    """ψ(a + d) - ψ(a)."""

    def tail(z: Array) -> Array:
        return (1 / 12 - (1 / 120 - (1 / 252 - 1 / (240 * z**2)) / z**2) / z**2) / z**2

    series = np.log1p(d / a) + d / (2 * a * (a + d)) + tail(a) - tail(a + d)
    return np.where(np.minimum(a, a + d) < _SERIES_FROM, digamma(a + d) - digamma(a), series)
