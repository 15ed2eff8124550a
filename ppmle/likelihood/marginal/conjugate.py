"""The closed form of the integral over effects whose distribution is conjugate to their data.

On the log or logit scale, each block's joint log density is then a constant plus A · T(u): the
kernel of a gamma, a beta or a Dirichlet, with the shapes A. The form is recognised, and A is found,
from the density's values, so it does not matter how the pair is written.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, log_softmax

from ppmle.arrays import Array, Indices, Matrix, Vector, irregular
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.likelihood.marginal.integrals import Corrected
from ppmle.likelihood.marginal.joint import Joint
from ppmle.likelihood.marginal.joint_term import ConditionalTerm
from ppmle.model.latent.standard_forms import LOG_ROOT_TWO_PI

_SERIES_FROM = 20.0  # From this shape, Stirling's series is more exact than a difference.
_SAME_DENSITY = (
    1e-9  # A density has the form if it misses it by less than this share of its change.
)


class Kernel(NamedTuple):
    """``statistics`` maps blocks of effects, along the last axis, to one more value than that."""

    statistics: Callable[[Array], Array]
    # Whether all of A are shapes. Otherwise the first is, and the second is a rate.
    is_simplex: bool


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
    Kernel(_dirichlet, True),
    Kernel(_beta, True),
    Kernel(_gamma, False),
    Kernel(_inverse_gamma, False),
)


@np.errstate(all="ignore")
def conjugate_kernel(joint: Joint) -> Kernel | None:
    """The form that every block has, at two unrelated values of the parameters."""
    sizes = np.bincount(joint.cluster_of_latent)
    if joint.effects or joint.is_quadratic or np.ptp(sizes):
        return None
    kernels = _KERNELS if sizes[0] == 1 else _KERNELS[:1]
    try:
        points = [[term.at(x) for term in joint.terms] for x in joint.generic_points]
        return next((k for k in kernels if all(_has_form(joint, k, at) for at in points)), None)
    except (*IMPOSSIBLE, np.linalg.LinAlgError):
        return None


def _has_form(joint: Joint, kernel: Kernel, terms: Sequence[ConditionalTerm]) -> bool:
    probes = _Probes(joint, kernel, terms, np.zeros(joint.cold_start.size))
    moves = 2.5 * irregular(probes.members.shape[1])
    for move in (moves, -moves, moves / 4):
        parts = probes.shapes * probes.statistics(move)
        missed = np.abs(probes.rise(move) - parts.sum(axis=1))
        if not (missed <= _SAME_DENSITY * np.abs(parts).sum(axis=1)).all():
            return False
    return True


@dataclass(eq=False)
class _Probes:
    """As many moves from ``centre`` as each block has shapes, which they determine."""

    joint: Joint
    kernel: Kernel
    terms: Sequence[ConditionalTerm]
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
        there = self.joint.by_cluster(self.terms, self.moved(move))
        return (there - self._at_centre)[: len(self.members)]

    def statistics(self, move: Vector) -> Matrix:
        """Their change from the centre. A rate takes up any shift, so a gamma's centre is zero."""
        centre = self.centre[self.members] * self.kernel.is_simplex
        return self.kernel.statistics(centre + move) - self.kernel.statistics(centre)

    @cached_property
    def inverse(self) -> Array:
        """For each block, the matrix that takes the rises to the shapes."""
        return np.linalg.inv(np.stack([self.statistics(move) for move in self.moves], axis=1))

    @cached_property
    def shapes(self) -> Matrix:
        rises = np.column_stack([self.rise(move) for move in self.moves])
        return np.einsum("bkm,bm->bk", self.inverse, rises)

    @cached_property
    def _at_centre(self) -> Vector:
        return self.joint.by_cluster(self.terms, self.centre)


@dataclass(eq=False)
class Conjugate(Corrected):
    """Laplace's formula is the closed form with Stirling's in place of each gamma function."""

    kernel: Kernel

    @cached_property
    def _probes(self) -> _Probes:
        return _Probes(self.joint, self.kernel, self.mode.terms, self.mode.u)

    @cached_property
    def corrections(self) -> Vector:
        try:
            shapes = self._probes.shapes
        except np.linalg.LinAlgError:
            return np.full(self.joint.n_clusters, np.nan)
        if self.kernel.is_simplex:
            errors = _stirling_error(shapes).sum(axis=1) - _stirling_error(shapes.sum(axis=1))
        else:
            errors = _stirling_error(shapes[:, 0])
        return np.pad(errors, (0, self.joint.n_clusters - errors.size))

    @cached_property
    def score(self) -> Vector:
        """The mean of the joint score. That is linear in T, so the probes give it exactly."""
        joint, probes, shapes = self.joint, self._probes, self._probes.shapes
        # The mean of T, less its value at the mode.
        means = _digamma_less_log(shapes)
        if self.kernel.is_simplex:
            means -= _digamma_less_log(shapes.sum(axis=1))[:, None]
        else:
            means[:, 1] = 0.0
        shares = np.zeros((1 + len(probes.moves), joint.n_clusters))
        shares[1:, : len(shapes)] = np.einsum("bk,bkm->mb", means, probes.inverse)
        shares[0] = 1 - shares.sum(axis=0)
        shares *= 1.0 if self.weights is None else self.weights
        nodes, score = [self.mode.u, *map(probes.moved, probes.moves)], np.zeros(joint.size)
        terms = zip(self.mode.terms, joint.cluster_of_row, strict=True)
        for term, labels in compress(terms, joint.has_parameters):
            accumulator = term.accumulator()
            for u, share in zip(nodes, shares, strict=True):
                accumulator.add(u, share[labels])
            score[joint.split.outer_positions] += accumulator.finish()
        return score


def _stirling_error(a: Array) -> Array:
    """log Γ(a), less Stirling's formula for it."""
    a = np.where(a > 0, a, np.nan)
    series = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * a**2)) / a**2) / a**2) / a
    direct = gammaln(a) - (a - 0.5) * np.log(a) + a - LOG_ROOT_TWO_PI
    return np.where(a < _SERIES_FROM, direct, series)


def _digamma_less_log(a: Array) -> Array:
    series = -(1 / 12 - (1 / 120 - (1 / 252 - 1 / (240 * a**2)) / a**2) / a**2) / a**2 - 0.5 / a
    return np.where(a < _SERIES_FROM, digamma(a) - np.log(a), series)
