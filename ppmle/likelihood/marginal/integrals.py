"""The Laplace approximation and adaptive Gauss-Hermite quadrature at one point, with gradients.

Both depend on the parameters directly, through the mode, and through the information H there.
"""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp

from ppmle.arrays import Array, Mask, Matrix, Vector
from ppmle.likelihood.marginal.joint import Joint, Mode
from ppmle.likelihood.marginal.parts import Tape, counted
from ppmle.model.latent.standard_forms import LOG_ROOT_TWO_PI

# In several dimensions, the corners of the grid with less weight than this are left out.
_LEAST_LOG_WEIGHT = -32.0


class Laplace:
    """f(û) - ½ log det H + (q/2) log 2π. ``held`` marks what takes no part in H."""

    def __init__(self, joint: Joint, mode: Mode, held: Mask, weights: Vector | None) -> None:
        self.joint, self.mode, self._held, self._weights = joint, mode, held, weights
        is_same = (held == joint.is_given).all()
        self.factor = mode.factor if is_same else joint.factor(mode.information, held)

    @cached_property
    def _volumes(self) -> Vector:
        assert self.factor
        return np.where(self._held, 0.0, LOG_ROOT_TWO_PI - self.factor.log_pivots / 2)

    @cached_property
    def value(self) -> float:
        if self.factor is None:
            return -np.inf
        if self._weights is None:
            return self.mode.value + float(self._volumes.sum())
        return float(counted(self.clusters, self._weights).sum())

    @cached_property
    def clusters(self) -> Vector:
        joint, mode = self.joint, self.mode
        volumes = np.bincount(joint.cluster_of_latent, self._volumes, joint.n_clusters)
        return joint.by_cluster([term.rows(mode.u) for term in mode.terms]) + volumes

    @cached_property
    def score(self) -> Vector:
        assert self.factor
        joint, inverse = self.joint, self.factor.inverse
        if self._held.any():
            inverse = np.where(joint.plan.by_slot(self._held), 0.0, inverse)
        tapes = [term.tape() for term in self.mode.terms]
        if self._weights is None:
            return self._gradient(tapes, [1.0] * len(tapes), self.mode.gradient, inverse)
        by_latent = self._weights[joint.cluster_of_latent]
        by_row = [self._weights[labels] for labels in joint.cluster_of_row]
        scaled = inverse * joint.plan.by_slot(by_latent)
        return self._gradient(tapes, by_row, by_latent * self.mode.gradient, scaled)

    def _gradient(self, tapes: list[Tape], weights: list, pull: Vector, matrix: Vector) -> Vector:
        """Add the ways through H, as -½ tr(matrix dH), and through the mode, as pull · dû."""
        joint, mode = self.joint, self.mode
        pull = pull + sum(term.tilt(mode.u, matrix) for term in mode.terms)
        direction = mode.factor.solve(np.where(joint.is_given, 0.0, pull))
        score, inner = np.zeros(joint.size), np.zeros(mode.u.size)
        for tape, own in zip(tapes, weights, strict=True):
            inner += tape.add(mode.u, own, direction, matrix)
            tape.finish(score)
        score[joint.given] += inner[joint.is_given]
        return score


class Quadrature(Laplace):
    """For each block, log Σ wₖ exp(f(û + R zₖ)) + log det R, where R Rᵀ inverts H."""

    def __init__(self, joint: Joint, mode: Mode, points: int, weights: Vector | None) -> None:
        super().__init__(joint, mode, joint.is_given, weights)
        self._stacks = joint.plan.stacks
        self._grids = [grid(points, stack.members.shape[1]) for stack in self._stacks]
        self._spreads = [np.linalg.inv(root).mT for root in mode.factor.roots]
        self._count = max(len(nodes) for nodes, _ in self._grids)

    def _nodes(self) -> Iterator[Vector]:
        """The k-th node of every block at once. Blocks with fewer nodes stay at the mode."""
        for k in range(self._count):
            u = self.mode.u.copy()
            for stack, (nodes, _), spread in self._layout():
                if k < len(nodes):
                    u[stack.members] += spread @ nodes[k]
            yield u

    def _layout(self) -> Iterator[tuple]:
        return zip(self._stacks, self._grids, self._spreads, strict=True)

    @cached_property
    def _logs(self) -> Matrix:
        """Each node's log contribution to each cluster."""
        joint = self.joint
        logs = np.array(
            [joint.by_cluster([t.rows(u) for t in self.mode.terms]) for u in self._nodes()]
        )
        weights = np.full(logs.shape, -np.inf)
        weights[0] = 0.0
        for stack, (_, log_weights), _ in self._layout():
            clusters = joint.cluster_of_latent[stack.members[:, 0]]
            weights[: log_weights.size, clusters] = log_weights[:, None]
        return np.fmax(logs + weights, -np.inf)

    @cached_property
    def clusters(self) -> Vector:
        joint = self.joint
        volumes = np.bincount(joint.cluster_of_latent, self._volumes, joint.n_clusters)
        return logsumexp(self._logs, axis=0) + volumes

    @cached_property
    def value(self) -> float:
        return float(counted(self.clusters, self._weights).sum())

    @cached_property
    def score(self) -> Vector:
        joint, mode = self.joint, self.mode
        counts = np.ones(joint.n_clusters) if self._weights is None else self._weights
        shares = counts * np.exp(self._logs - logsumexp(self._logs, axis=0))
        tapes = [term.tape() for term in mode.terms]
        pull = np.zeros(mode.u.size)
        moments = [np.zeros(spread.shape) for spread in self._spreads]
        for k, u in enumerate(self._nodes()):
            if shares[k].max() < 1e-18:
                continue
            # A node of no weight may lie where the density has no slope.
            u = np.where(shares[k, joint.cluster_of_latent] > 0, u, mode.u)
            pairs = zip(tapes, joint.cluster_of_row, strict=True)
            slope = sum(tape.add(u, shares[k, labels]) for tape, labels in pairs)
            pull += slope
            for moment, (stack, (nodes, _), _) in zip(moments, self._layout(), strict=True):
                if k < len(nodes):
                    moment += slope[stack.members][:, :, None] * nodes[k]  # type: ignore[index]
        matrix = np.zeros(joint.plan.size)
        for moment, (stack, _, spread) in zip(moments, self._layout(), strict=True):
            own = counts[joint.cluster_of_latent[stack.members[:, 0]]]
            stack.view(matrix)[:] = _through_cholesky(spread, moment, own)
        return self._gradient(tapes, [0.0] * len(tapes), pull, matrix)


def _through_cholesky(spread: Array, moment: Array, counts: Vector) -> Array:
    """The M for which ⟨moment, dR⟩ + counts · d log det R is -½ tr(M dH)."""
    size = spread.shape[-1]
    cotangent = spread.mT @ moment + counts[:, None, None] * np.eye(size)
    half = spread @ (cotangent * (np.tri(size).T - np.eye(size) / 2)) @ spread.mT
    return half + half.mT


@cache
def grid(points: int, size: int) -> tuple[Matrix, Vector]:
    """Nodes, and log weights that undo the standard normal density at them."""
    nodes, weights = hermegauss(points)
    cells = np.array(list(product(range(points), repeat=size)))
    logs = np.log(weights / weights.sum())[cells].sum(axis=1)
    kept = logs > (_LEAST_LOG_WEIGHT if size > 1 else -np.inf)
    return nodes[cells[kept]], logs[kept] + (nodes[cells[kept]] ** 2).sum(axis=1) / 2
