"""Quadrature in the leaves of effects that are tied together, and Laplace's rule for the rest.

Where the other effects vanish, it is the adaptive quadrature of the model without them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from ppmle.arrays import Array, Matrix, Vector, sums_by_label, times_weights
from ppmle.likelihood.marginal.integrals import Laplace, hermite_grid
from ppmle.likelihood.marginal.joint import Joint, Mode
from ppmle.likelihood.marginal.leaves import Leaves


class LeafNodes:
    """Gauss-Hermite nodes for all the leaves at once, about ``centre`` and at the mode's scale."""

    def __init__(self, joint: Joint, mode: Mode, points: int, centre: Vector) -> None:
        assert joint.leaves is not None
        self.leaves: Leaves = joint.leaves
        self._terms, self._centre, self.runs = mode.terms, centre, joint.runs(points)
        self.scale = mode.information[joint.plan.diagonal[self.leaves.latents]] ** -0.5
        z, self._log_weights = hermite_grid(points, 1)
        self.z = z[:, 0]

    def at(self, z: Array) -> Array:
        """The latents with the leaves at these standardised values, or at each line of them."""
        u = np.tile(self._centre, (*z.shape[:-1], 1))
        u[..., self.leaves.latents] += self.scale * z
        return u

    @cached_property
    def summands(self) -> Matrix:
        """Their sum, in each column, is that leaf's integral over Laplace's value for it."""
        densities = np.vstack([self._by_leaf(self.at(self.z[run, None])) for run in self.runs])
        middle = len(self.z) // 2
        centre = densities[middle] if len(self.z) % 2 else self._by_leaf(self._centre)
        return np.fmax(densities - centre + self._log_weights[:, None], -np.inf)

    @cached_property
    def corrections(self) -> Vector:
        return logsumexp(self.summands, axis=0)

    def _by_leaf(self, u: Array) -> Array:
        count, total = self.scale.size, np.zeros((*u.shape[:-1], self.scale.size))
        for term, labels in zip(self._terms, self.leaves.of_row, strict=True):
            if labels.min() < count:
                total += sums_by_label(labels, term.rows(u), count + 1)[..., :count]
        return total


@dataclass(eq=False)
class LeafQuadrature(Laplace):
    """Laplace's value, with each leaf's own error taken out, given the mode of the others."""

    points: int

    @cached_property
    def _nodes(self) -> LeafNodes:
        return LeafNodes(self.joint, self.mode, self.points, self.mode.u)

    @cached_property
    def value(self) -> float:
        return float(times_weights(self.clusters, self.weights).sum())

    @cached_property
    def clusters(self) -> Vector:
        joint, nodes = self.joint, self._nodes
        labels = joint.cluster_of_latent[nodes.leaves.latents]
        return super().clusters + np.bincount(labels, nodes.corrections, joint.n_clusters)

    @cached_property
    def score(self) -> Vector:
        """A row with a leaf is averaged over that leaf's nodes, and any other is at the mode."""
        joint, mode, nodes = self.joint, self.mode, self._nodes
        counts = np.ones(joint.n_clusters) if self.weights is None else self.weights
        leaves, sums = nodes.leaves, [term.accumulator() for term in mode.terms]
        by_latent, size = counts[joint.cluster_of_latent], leaves.latents.size
        by_mode, by_scale = np.zeros(mode.u.size), np.zeros(size)
        for own, leaf, cluster in zip(sums, leaves.of_row, joint.cluster_of_row, strict=True):
            if (leaf == size).any():
                by_mode += own.add(mode.u, counts[cluster] * (leaf == size))
        shares = by_latent[leaves.latents] * np.exp(nodes.summands - nodes.corrections)
        for z, share in ((nodes.z[run], shares[run]) for run in nodes.runs):
            # A node of no weight may lie where the density has no gradient.
            u, padded = nodes.at(z[:, None] * (share > 0)), np.pad(share, ((0, 0), (0, 1)))
            for own, leaf in zip(sums, leaves.of_row, strict=True):
                if leaf.min() < size and share.any():
                    gradients = own.add_nodes(u, padded.take(leaf, axis=1))
                    by_mode += gradients.sum(axis=0)
                    by_scale += z @ gradients[:, leaves.latents]
        matrix = self.factor.inverse * joint.plan.by_slot(by_latent)
        matrix[joint.plan.diagonal[leaves.latents]] += by_scale * nodes.scale**3
        return self._total_gradient(sums, [0.0] * len(sums), by_mode, matrix)
