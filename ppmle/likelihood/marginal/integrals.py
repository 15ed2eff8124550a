"""The Laplace approximation and adaptive Gauss-Hermite quadrature at one point, with gradients.

With f the joint log density, û its mode in the latents and H = -∇²f there, each depends on the
parameters in three ways: directly, through û, and through H.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp

from ppmle.arrays import Array, Indices, Mask, Matrix, Vector, times_weights
from ppmle.likelihood.marginal.elimination import SparseCholesky
from ppmle.likelihood.marginal.joint import Joint, Mode
from ppmle.likelihood.marginal.joint_term import Accumulator, Indirect, RowWeights
from ppmle.model.latent.standard_forms import LOG_ROOT_TWO_PI

# In several dimensions, the corners of the grid with less weight than this are left out.
_LEAST_LOG_WEIGHT = -32.0
# A node with less than this share of every cluster's integral is lost in the score's rounding.
_NEGLIGIBLE_SHARE = 1e-18


@dataclass(eq=False)
class Integral(ABC):
    """The log of ∫ exp f du at one point. ``weights`` count the clusters."""

    joint: Joint
    mode: Mode
    weights: Vector | None

    @property
    def u(self) -> Vector:
        return self.mode.u

    @property
    def rounding(self) -> float:
        return self.mode.factor.rounding

    @cached_property
    @abstractmethod
    def clusters(self) -> Vector:
        """The log integral of each cluster."""

    @cached_property
    @abstractmethod
    def score(self) -> Vector: ...

    @cached_property
    def value(self) -> float:
        return float(times_weights(self.clusters, self.weights).sum())

    def _log_summands(
        self, runs: Iterable[Matrix], rules: Iterable[tuple[Indices, Matrix]]
    ) -> Matrix:
        """log wₖ + f(uₖ), with a row for each node and a column for each cluster.

        Each rule gives some clusters their log weights. Those with no latent have a single node.
        """
        densities = np.vstack([self.joint.by_cluster(self.mode.terms, nodes) for nodes in runs])
        log_weights = np.full(densities.shape, -np.inf)
        log_weights[0] = 0.0
        for clusters, own in rules:
            log_weights[: len(own), clusters] = own
        return np.fmax(densities + log_weights, -np.inf)

    def _by_cluster(self, values: Vector) -> Vector:
        return np.bincount(self.joint.cluster_of_latent, values, self.joint.n_clusters)

    def _total_gradient(
        self, sums: list[Accumulator], weights: list[RowWeights], by_mode: Vector, matrix: Vector
    ) -> Vector:
        """The gradient of Σ weights · rows at û, plus by_mode · dû, minus ½ tr(matrix dH).

        H moves with û too. As dû = H⁻¹ d(∇f), one solve serves all the parameters.
        """
        joint, mode = self.joint, self.mode
        by_mode = by_mode + sum(term.log_det_gradient(mode.u, matrix) for term in mode.terms)
        direction = mode.factor.solve(np.where(joint.is_given, 0.0, by_mode))
        score, inner = np.zeros(joint.size), np.zeros(mode.u.size)
        for accumulator, own in zip(sums, weights, strict=True):
            inner += accumulator.add(mode.u, own, Indirect(direction, matrix))
            score[joint.split.outer_positions] += accumulator.finish()
        score[joint.given] += inner[joint.is_given]
        return score


@dataclass(eq=False)
class Laplace(Integral):
    """f(û) - ½ log det H + (q/2) log 2π. ``held`` marks what takes no part in H."""

    factor: SparseCholesky
    held: Mask

    @cached_property
    def value(self) -> float:
        if self.weights is None:
            return self.mode.value + float(log_volumes(self.factor, self.held).sum())
        return super().value

    @cached_property
    def clusters(self) -> Vector:
        volumes = self._by_cluster(log_volumes(self.factor, self.held))
        return self.joint.by_cluster(self.mode.terms, self.mode.u) + volumes

    @cached_property
    def score(self) -> Vector:
        joint, inverse = self.joint, self.factor.inverse
        if self.held.any():
            inverse = np.where(joint.plan.by_slot(self.held), 0.0, inverse)
        sums = [term.accumulator() for term in self.mode.terms]
        if self.weights is None:
            return self._total_gradient(sums, [1.0] * len(sums), self.mode.gradient, inverse)
        by_latent = self.weights[joint.cluster_of_latent]
        by_row: list[RowWeights] = [self.weights[labels] for labels in joint.cluster_of_row]
        scaled = inverse * joint.plan.by_slot(by_latent)
        return self._total_gradient(sums, by_row, by_latent * self.mode.gradient, scaled)


class GaussHermite(Integral):
    """For each block, log Σ wₖ exp f(û + R zₖ) + log det R, where R Rᵀ inverts H."""

    def __init__(self, joint: Joint, mode: Mode, weights: Vector | None, points: int) -> None:
        super().__init__(joint, mode, weights)
        # Each of these lists has an entry for each stack of blocks of one size.
        self._stacks = joint.plan.stacks
        self._grids = [hermite_grid(points, stack.members.shape[1]) for stack in self._stacks]
        self._scales = [np.linalg.inv(lower).mT for lower in mode.factor.choleskys]
        self._labels = [joint.cluster_of_latent[stack.members[:, 0]] for stack in self._stacks]
        self._n_nodes = max(len(z) for z, _ in self._grids)

    def _nodes(self, which: Indices) -> Matrix:
        """Those of every block at once, in order. Blocks with fewer nodes stay at the mode."""
        nodes = np.tile(self.mode.u, (which.size, 1))
        for stack, (z, _), scale in zip(self._stacks, self._grids, self._scales, strict=True):
            own = z[which[which < len(z)]]
            nodes[: len(own), stack.members] += np.tensordot(own, scale, (1, 2))
        return nodes

    @cached_property
    def _summands(self) -> Matrix:
        log_weights = (own[:, None] for _, own in self._grids)
        runs = (self._nodes(np.r_[run]) for run in self.joint.runs(self._n_nodes))
        return self._log_summands(runs, zip(self._labels, log_weights, strict=True))

    @cached_property
    def clusters(self) -> Vector:
        volumes = self._by_cluster(log_volumes(self.mode.factor, self.joint.is_given))
        return logsumexp(self._summands, axis=0) + volumes

    @cached_property
    def score(self) -> Vector:
        """The nodes move by dû + dR zₖ, so it needs the weighted means of ∇f and of ∇f zₖᵀ."""
        joint, mode = self.joint, self.mode
        counts = np.ones(joint.n_clusters) if self.weights is None else self.weights
        shares = counts * np.exp(self._summands - logsumexp(self._summands, axis=0))
        sums = [term.accumulator() for term in mode.terms]
        by_mode, by_scales = np.zeros(mode.u.size), [np.zeros(r.shape) for r in self._scales]
        used = np.flatnonzero(~(shares.max(axis=1) < _NEGLIGIBLE_SHARE))
        for which in (used[run] for run in joint.runs(used.size)):
            share = shares[which]
            # A node of no weight may lie where the density has no gradient.
            nodes = np.where(share[:, joint.cluster_of_latent] > 0, self._nodes(which), mode.u)
            gradients = np.zeros(nodes.shape)
            for accumulator, labels in zip(sums, joint.cluster_of_row, strict=True):
                gradients += accumulator.add_nodes(nodes, share.take(labels, axis=1))
            by_mode += gradients.sum(axis=0)
            for by_scale, stack, (z, _) in zip(by_scales, self._stacks, self._grids, strict=True):
                own = z[which[which < len(z)]]
                by_scale += np.tensordot(gradients[: len(own), stack.members], own, (0, 0))
        matrix = np.zeros(joint.plan.size)
        for k, stack in enumerate(self._stacks):
            own = counts[self._labels[k]]
            stack.blocks(matrix)[:] = _through_cholesky(self._scales[k], by_scales[k], own)
        return self._total_gradient(sums, [0.0] * len(sums), by_mode, matrix)


def log_volumes(factor: SparseCholesky, held: Mask) -> Vector:
    """Each latent's share of (q/2) log 2π - ½ log det H."""
    return np.where(held, 0.0, LOG_ROOT_TWO_PI - factor.log_pivots / 2)


def _through_cholesky(scale: Array, by_scale: Array, counts: Vector) -> Array:
    """The M for which ⟨by_scale, dR⟩ + counts · d log det R is -½ tr(M dH), with R the scale."""
    size = scale.shape[-1]
    cotangent = scale.mT @ by_scale + counts[:, None, None] * np.eye(size)
    half = scale @ (cotangent * (np.tri(size).T - np.eye(size) / 2)) @ scale.mT
    return half + half.mT


@cache
def hermite_grid(points: int, size: int) -> tuple[Matrix, Vector]:
    """Nodes, and log weights that undo the standard normal density at them."""
    nodes, weights = hermegauss(points)
    cells = np.array(list(product(range(points), repeat=size)))
    logs = np.log(weights / weights.sum())[cells].sum(axis=1)
    kept = logs > (_LEAST_LOG_WEIGHT if size > 1 else -np.inf)
    return nodes[cells[kept]], logs[kept] + (nodes[cells[kept]] ** 2).sum(axis=1) / 2
